"""Renders one image's sample outside the pipeline, for `loader.dataset[i]`."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from .._engine.backends.cpu import CpuBackend
from .._engine.backends.native import describe, host_bytes, windows_of
from .._engine.feed.faults import find_undecodable, naming_images
from .._engine.feed.fetch import fetch, wanted_windows
from .._engine.feed.outputs import Targets
from .._engine.feed.steps import single_step
from .._engine.plan.order import Cursor
from .recipes import PreparedRecipes
from .transform import Transform


def render_sample(
    prepared: PreparedRecipes,
    epoch: int,
    image_id: int,
    *,
    targets: Targets | None,
    transform: Transform | None,
    device: torch.device,
) -> Any:
    """What a batch would hold for one image, before mixing, on `device`. Thread-safe.

    Renders on the CPU with a separate BatchMaker, so the loader's threads and position are untouched. Pillow decodes,
    since it gives the same pixels as the CPU decoders and needs neither DALI nor seek tables.
    """
    selection, step = prepared.planners[0].selection, single_step(prepared.planners, epoch, image_id, targets)
    step = replace(step, cursor=Cursor(epoch, image_id))  # the cursor seeds the transform, so vary it by image
    split, jpegs = selection.split, step.jpegs.T.ravel()
    fetched = fetch(step, split, selection.pack.storage(split.name), host_bytes)
    if error := fetched.error or find_undecodable(split, fetched):
        raise error
    photos = [np.array(Image.open(io.BytesIO(jpeg)).convert("RGB")) for jpeg in fetched.files(jpegs)]
    capsules = [photo.__dlpack__() for photo in photos]
    work = fetched.decoded(*windows_of(describe(capsules), wanted_windows(jpegs)).reshape(2, -1))
    with naming_images(split, step):
        batch = prepared.maker_on(device=torch.device("cpu")).make(CpuBackend(1), step, work, mixing=False)
    batch = batch.changed(lambda tensor: tensor.to(device)).finished(transform)
    return batch.changed(lambda tensor: tensor[0].clone()).formatted()
