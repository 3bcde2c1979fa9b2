"""Renders steps straight into new torch tensors, which the trainer then owns."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._engine.backends import Backend
from .._engine.backends.cpu import CpuBackend
from .._engine.backends.levels import UINT8_LEVELS, UNIT_LEVELS, normal_noise, normalised_levels, uint8_noise
from .._engine.backends.native import EncodedWork, Target, Work
from .._engine.backends.recycling import Recycler
from .._engine.feed import Step
from .._engine.feed.outputs import OUTPUTS, PLANNED, are_outputs
from .._engine.plan.draws import Stream, key_of
from .._engine.plan.sharing import Views
from ..errors import UsageError
from ..recipe import Recipe
from .batch import Batch, BatchFormat
from .batch_pass import DTYPES, BatchPass
from .mixing import Mix, draw_mix, mixed_targets, soft_label_peaks
from .stats import Timestamp
from .streams import mark
from .transform import PendingTransform, without_erasures


def _bits_in(dtype: torch.dtype, values: NDArray[np.float32]) -> NDArray[Any]:
    """Converts `values` to `dtype`, and returns the bit patterns as integers, since NumPy has no bfloat16."""
    return torch.from_numpy(values).to(dtype).view(torch.int32 if dtype == torch.float32 else torch.int16).numpy()


def _levels_and_noise(recipe: Recipe, dtype: torch.dtype) -> tuple[NDArray[Any], NDArray[Any] | None]:
    if dtype == torch.uint8:
        return UINT8_LEVELS, uint8_noise(recipe) if recipe.erase else None
    return _bits_in(dtype, normalised_levels(recipe)), _bits_in(dtype, normal_noise()) if recipe.erase else None


def _timed(backend: Backend, render: Callable[[], None]) -> tuple[Timestamp, Timestamp]:
    """Calls `render`, and returns timestamps for its start and for the end of decoding."""
    if isinstance(backend, CpuBackend):
        started = time.perf_counter()
        render()
        # The CPU interleaves decoding and kernels, so report when decoding would have ended had it all come first.
        return started, started + backend.decoding_share * (time.perf_counter() - started)
    stream = torch.cuda.current_stream(backend.device_id)
    marks = [mark(stream)]
    backend.after_decoding = lambda: marks.append(mark(stream))
    render()
    return marks[0], marks[-1]


def _checked_format(outputs: Sequence[str] | Mapping[str, str], views: Views, has_transform: bool) -> BatchFormat:
    names = tuple(outputs.values()) if isinstance(outputs, Mapping) else outputs
    if not are_outputs(names):
        raise UsageError(
            f"outputs={outputs!r} is not valid: give a tuple of names from {OUTPUTS}, "
            "or a dict from your own keys to those names."
        )
    for name, one in (("masks", "mask"), ("boxes", "box")):
        if name in names and views.mix:
            raise UsageError(
                f"a mixed image has no one {one}. Drop {name!r} from outputs, or set mixup and cutmix to 0."
            )
    if has_transform and "images" not in names:
        raise UsageError("transform changes the images, and outputs has none. Add 'images', or leave transform out.")
    listed = ["images", "masks", "boxes"] if views.share else []
    listed += ["background_labels"] if views.share == "image" else []
    return BatchFormat(tuple(names), tuple(outputs) if isinstance(outputs, Mapping) else None, listed)


class BatchMaker:
    """Turns a step and its images into the loader's outputs: renders each view, mixes, and adds the labels.

    The same step gives the same batch. A batch shares no memory with another that is still in use.
    With `has_transform`, rendering stops before normalising, and `Batch.finished` does the remaining steps.
    One thread at a time may call `make`.
    """

    def __init__(
        self,
        views: Views,
        *,
        classes: int | None,  # None where the labels are the user's targets
        seed: int,
        rank: int,
        device: torch.device,
        dtype: torch.dtype,
        channels_last: bool,
        outputs: Sequence[str] | Mapping[str, str],
        has_transform: bool = False,
    ) -> None:
        if not isinstance(dtype, torch.dtype) or dtype not in DTYPES:
            raise UsageError(f"dtype={dtype!r} is not valid: give one of {', '.join(map(str, DTYPES))}.")
        self.device, self._format = device, _checked_format(outputs, views, has_transform)
        self._recipes, self._classes, self._seed, self._rank = views.recipes, classes, seed, rank
        self._dtype, self._channels_last, self._has_transform = dtype, bool(channels_last), has_transform
        self._tables = [_levels_and_noise(each, dtype) for each in views.recipes]
        self._has_soft_labels = "labels" in self._format.outputs and views.recipes[0].has_soft_labels
        self._host_memory: dict[tuple[str, int], Recycler] = defaultdict(partial(Recycler, most_kept=2))

    def make(self, backend: Backend, step: Step, work: Work | EncodedWork, *, mixing: bool) -> Batch:
        """On a GPU, queues the work on torch's current stream."""
        recipe, outputs = self._recipes[0], self._format.outputs
        stream = torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None
        with backend.on_stream(stream.cuda_stream if stream else 0):
            made, timestamps = self._rendered(backend, step, work)
            for name in set(PLANNED).intersection(outputs):
                values = getattr(step, name)
                made[name] = list(
                    map(self._on_device, values.T if name == "background_labels" and step.views else [values])
                )

            size = made["images"][0].shape[2:]
            mix = draw_mix(recipe, self._seed, step.cursor, self._rank, size) if mixing else Mix()
            if self._has_soft_labels:
                made["labels"] = [self._soft_labels(step, made["labels"][0], mix)]
            unfinished, threads = [], backend.threads if isinstance(backend, CpuBackend) else 1
            for number, images in enumerate(made["images"]):
                batch_pass = BatchPass(self._recipes[number], mix, self._channels_last, threads)
                if self._has_transform:
                    unfinished.append(self._unfinished(step, number, batch_pass))
                else:
                    batch_pass.run(images)
            tensors = {name: made[name] for name in outputs}
            return Batch(
                tensors, self._format, unfinished, (*timestamps, mark(stream) if stream else time.perf_counter())
            )

    def _rendered(
        self, backend: Backend, step: Step, work: Work | EncodedWork
    ) -> tuple[dict[str, list[torch.Tensor]], tuple[Timestamp, Timestamp]]:
        made: dict[str, list[torch.Tensor]] = {"images": [], "masks": [], "boxes": []}
        views: list[Any] = list(step.views) or [work]  # View, Work and EncodedWork all have a table and operations
        targets = []
        for number, (view, (levels, noise)) in enumerate(zip(views, self._tables, strict=True)):
            shape = len(view.table), *view.table["background"]["count"][0].tolist()
            images = self._empty_images(
                ("images", number), shape, torch.float32 if self._has_transform else self._dtype
            )
            made["images"].append(images)
            masks_at = boxes_at = 0
            if "masks" in self._format.outputs or "boxes" in self._format.outputs:
                made["masks"].append(self._empty(("masks", number), shape, torch.uint8))
                masks_at = made["masks"][-1].data_ptr()
            if "boxes" in self._format.outputs:
                made["boxes"].append(torch.empty((shape[0], 4), dtype=torch.float32, device=self.device))
                boxes_at = made["boxes"][-1].data_ptr()
            levels = UNIT_LEVELS if self._has_transform else levels
            targets.append(
                Target(images.data_ptr(), masks_at, math.prod(shape), levels, self._channels_last, noise, boxes_at)
            )
        if self._has_transform:
            views = [replace(view, operations=without_erasures(view.operations)) for view in views]
        if step.views:
            return made, _timed(backend, partial(backend.render_views, work, views, targets))
        return made, _timed(backend, partial(backend.render, views[0], targets[0]))

    def _soft_labels(self, step: Step, labels: torch.Tensor, mix: Mix) -> torch.Tensor:
        if self._classes is None:
            return mixed_targets(labels, mix)
        smoothing = self._recipes[0].label_smoothing
        soft = self._empty(("labels", 0), (len(labels), self._classes), torch.float32)
        # On the CPU torch would wake its threads, which then spin on the cores that the kernels need.
        (soft if soft.is_cuda else soft.numpy())[...] = smoothing / self._classes
        peaks, values = soft_label_peaks(step.labels, self._classes, smoothing, mix)
        return soft.scatter_(1, self._on_device(peaks), self._on_device(values))

    def _unfinished(self, step: Step, number: int, batch_pass: BatchPass) -> PendingTransform:
        if (noise := self._tables[number][1]) is not None:
            operations = np.ascontiguousarray((step.views[number] if step.views else step).operations).view(np.uint8)
            batch_pass = replace(batch_pass, erasing=(self._on_device(operations), self._on_device(noise)))
        seed = int(key_of(self._seed, Stream.TRANSFORM, *step.cursor, self._rank, number)[0])
        return PendingTransform(seed, batch_pass, partial(self._empty_like, ("transformed", number)))

    def _empty_like(self, use: tuple[str, int], images: torch.Tensor) -> torch.Tensor:
        """Any thread may call it. `images` may be on another device than the maker's, as for `dataset[i]`."""
        return self._empty_images(use, (len(images), *images.shape[2:]), self._dtype).to(images.device)

    def _empty_images(self, use: tuple[str, int], shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Allocates N×3×H×W images in the loader's memory format. `shape` is (N, H, W)."""
        if self._channels_last:
            return self._empty(use, (*shape, 3), dtype).permute(0, 3, 1, 2)
        return self._empty(use, (shape[0], 3, *shape[1:]), dtype)

    def _empty(self, use: tuple[str, int], shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        if self.device.type == "cuda":
            return torch.empty(shape, dtype=dtype, device=self.device)
        memory = self._host_memory[use].take(math.prod(shape) * dtype.itemsize)
        return torch.from_numpy(memory).view(dtype).view(shape).detach()  # torch refuses some calls on a view

    def _on_device(self, values: NDArray[Any]) -> torch.Tensor:
        tensor = torch.from_numpy(values.copy())
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
