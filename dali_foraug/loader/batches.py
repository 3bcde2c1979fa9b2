"""Renders steps straight into new torch tensors, which the trainer then owns."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..backends.cpu import CpuBackend
from ..backends.cuda import CudaBackend
from ..backends.levels import UINT8_LEVELS, normal_noise, normalised_levels, uint8_noise
from ..backends.native import EncodedWork, Target, Work
from ..backends.recycling import Recycler
from ..errors import UsageError
from ..feed import Step
from ..feed.outputs import OUTPUTS, PLANNED, are_outputs
from ..recipe import Recipe
from .mixing import Mix, draw_mix, mix_images, soft_labels
from .stats import Moment
from .streams import mark

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)


@dataclass(frozen=True)
class Batch:
    """A step's finished tensors. On a GPU they hold their values once the last of its `moments` has passed."""

    tensors: tuple[torch.Tensor, ...]
    keys: tuple[str, ...] | None  # of a dict batch
    moments: tuple[Moment, ...] = ()  # when it was started, decoded and finished

    def claim(self) -> Any:
        """The trainer's tuple or dict, made safe to use on the caller's stream without blocking the host."""
        if self.moments and isinstance(finished := self.moments[-1], torch.cuda.Event):
            stream = torch.cuda.current_stream(self.tensors[0].device)
            stream.wait_event(finished)
            for tensor in self.tensors:
                tensor.record_stream(stream)
        return dict(zip(self.keys, self.tensors, strict=True)) if self.keys else self.tensors

    def claim_copy(self) -> Any:
        self.claim()  # so that the copies wait for the values
        return Batch(tuple(tensor.clone() for tensor in self.tensors), self.keys).claim()


def _bits_in(dtype: torch.dtype, values: NDArray[np.float32]) -> NDArray[Any]:
    """As integers, since NumPy has no bfloat16."""
    return torch.from_numpy(values).to(dtype).view(torch.int32 if dtype == torch.float32 else torch.int16).numpy()


def _render(backend: CpuBackend | CudaBackend, work: Work | EncodedWork, target: Target) -> tuple[Moment, Moment]:
    """Returns when the work started, and when it was decoded."""
    if isinstance(backend, CpuBackend):
        started = time.perf_counter()
        backend.render(work, target)
        # Decoding and the kernels take turns here, so this is when decoding would have ended had it all come first.
        return started, started + backend.decoding_share * (time.perf_counter() - started)
    stream = torch.cuda.current_stream(backend.device_id)
    marks = [mark(stream)]
    backend.after_decoding = lambda: marks.append(mark(stream))
    backend.render(work, target)
    return marks[0], marks[-1]


class BatchMaker:
    """Turns a step and its images into the loader's outputs: renders, mixes, and adds the labels.

    The same step gives the same batch. A batch shares no memory with another that is still in use.
    One thread at a time may call `make`.
    """

    def __init__(
        self,
        recipe: Recipe,
        *,
        classes: int,
        seed: int,
        rank: int,
        device: torch.device,
        dtype: torch.dtype,
        channels_last: bool,
        outputs: Sequence[str] | Mapping[str, str],
    ) -> None:
        if not isinstance(dtype, torch.dtype) or dtype not in DTYPES:
            raise UsageError(f"dtype={dtype!r} is not valid: give one of {', '.join(map(str, DTYPES))}.")
        names = tuple(outputs.values()) if isinstance(outputs, Mapping) else outputs
        if not are_outputs(names):
            raise UsageError(
                f"outputs={outputs!r} is not valid: give a tuple of names from {OUTPUTS}, "
                "or a dict from your own keys to those names."
            )
        if "masks" in names and (recipe.mixup or recipe.cutmix):
            raise UsageError("a mixed image has no one mask. Drop 'masks' from outputs, or set mixup and cutmix to 0.")
        self.device = device
        self._recipe, self._classes, self._seed, self._rank = recipe, classes, seed, rank
        self._dtype, self._channels_last, self._outputs = dtype, bool(channels_last), tuple(names)
        self._keys = tuple(outputs) if isinstance(outputs, Mapping) else None
        self._levels = UINT8_LEVELS if dtype == torch.uint8 else _bits_in(dtype, normalised_levels(recipe))
        self._noise = None
        if recipe.erase:
            self._noise = uint8_noise(recipe) if dtype == torch.uint8 else _bits_in(dtype, normal_noise())
        self._host_memory = {name: Recycler(most_kept=2) for name in ("images", "masks")}

    def make(self, backend: CpuBackend | CudaBackend, step: Step, work: Work | EncodedWork, *, mixing: bool) -> Batch:
        """On a GPU it queues the work on torch's current stream."""
        recipe, count, (height, width) = self._recipe, len(step.table), step.output_size
        stream = torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None
        with backend.on_stream(stream.cuda_stream if stream else 0):
            if self._channels_last:
                images = self._empty("images", (count, height, width, 3), self._dtype).permute(0, 3, 1, 2)
            else:
                images = self._empty("images", (count, 3, height, width), self._dtype)
            made = {"images": images}
            if "masks" in self._outputs:
                made["masks"] = self._empty("masks", (count, height, width), torch.uint8)
            masks_at = made["masks"].data_ptr() if "masks" in made else 0
            places = images.data_ptr(), masks_at, count * height * width
            started, decoded = _render(backend, work, Target(*places, self._levels, self._channels_last, self._noise))

            for name in set(PLANNED).intersection(self._outputs):
                made[name] = self._on_device(getattr(step, name))
            mix = draw_mix(recipe, self._seed, step.cursor, self._rank) if mixing else Mix()
            mix_images(images, mix)
            if "labels" in made and (recipe.mixup or recipe.cutmix or recipe.label_smoothing):
                made["labels"] = soft_labels(made["labels"], self._classes, recipe.label_smoothing, mix)
            tensors = tuple(made[name] for name in self._outputs)
            return Batch(tensors, self._keys, (started, decoded, mark(stream) if stream else time.perf_counter()))

    def _empty(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        if self.device.type == "cuda":
            return torch.empty(shape, dtype=dtype, device=self.device)
        memory = self._host_memory[name].take(math.prod(shape) * dtype.itemsize)
        return torch.from_numpy(memory).view(dtype).view(shape).detach()  # torch refuses some calls on a view

    def _on_device(self, values: NDArray[np.int64]) -> torch.Tensor:
        tensor = torch.from_numpy(values.copy())
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
