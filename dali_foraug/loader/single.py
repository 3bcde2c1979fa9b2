"""Renders one image's sample outside the pipeline, for `loader.dataset[i]`."""

import io
import threading
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..backends.cpu import CpuBackend
from ..backends.native import describe, host_bytes, windows_of
from ..feed.faults import find_undecodable, naming_images
from ..feed.fetch import fetch, wanted_windows
from ..feed.steps import single_step
from ..plan.planner import Planner
from .batches import Batch, BatchMaker


class SampleRenderer:
    """Gives what a batch would hold for one image, before mixing, on `device`. Any thread may call it.

    It works on the CPU, with a `maker` of its own, and leaves the loader's threads and position alone. Pillow decodes,
    which gives the decoders' bytes and needs neither DALI nor seek tables.
    """

    def __init__(self, planner: Planner, maker: BatchMaker, device: torch.device) -> None:
        self._planner, self._maker, self._device = planner, maker, device
        self._lock = threading.Lock()

    def render(self, epoch: int, image_id: int) -> Any:
        split, step = self._planner.split, single_step(self._planner, epoch, image_id)
        fetched = fetch(step, split, self._planner.selection.pack.storage(split.name), host_bytes)
        if error := fetched.error or find_undecodable(split, fetched):
            raise error
        photos = [np.array(Image.open(io.BytesIO(jpeg)).convert("RGB")) for jpeg in fetched.files(step.jpegs[0])]
        capsules = [photo.__dlpack__() for photo in photos]
        windows = windows_of(describe(capsules), wanted_windows(step.jpegs[0]))
        with self._lock, naming_images(split, step):
            batch = self._maker.make(CpuBackend(1), step, fetched.decoded(windows[:1], windows[1:]), mixing=False)
        return Batch(tuple(tensor[0].to(self._device, copy=True) for tensor in batch.tensors), batch.keys).claim()
