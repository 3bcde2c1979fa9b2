"""Reads one step's bytes into one buffer."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..backends.native import EncodedWork, Work
from ..errors import PackError
from ..pack import Split
from ..pack.ranges import ShardReader
from .faults import read_error
from .steps import Step

Allocate = Callable[[int], NDArray[np.uint8]]  # gives so many bytes of host memory

_JPEG_ALIGNMENT = 16


@dataclass(frozen=True)
class Fetched:
    """A step with its bytes. The step's JPEG records now hold their offsets in `data`."""

    step: Step
    data: NDArray[np.uint8]
    masks: NDArray[np.uint32]  # the start of `data`
    error: PackError | None
    kept_alive: list[object] = field(default_factory=list)  # views of `data` that another library is using

    def encoded(self) -> EncodedWork:
        """For the built-in decoder."""
        return EncodedWork(self.step.table, self.step.operations, self.step.jpegs, self.data, len(self.masks))

    def decoded(self, backgrounds: NDArray[np.void], foregrounds: NDArray[np.void]) -> Work:
        """With the IMAGE records of the windows that another decoder made."""
        return Work(self.step.table, self.step.operations, backgrounds, foregrounds, self.masks)

    def files(self, jpegs: NDArray[np.void]) -> list[memoryview]:
        """The bytes of some of the step's JPEG records, for a decoder that takes them one by one."""
        data, blank = self.data.data, blank_jpeg().data  # quicker to slice and to hand over than arrays
        places = zip(jpegs["offset"].tolist(), jpegs["size"].tolist(), strict=True)
        return [data[offset : offset + size] if size else blank for offset, size in places]


def wanted_windows(jpegs: NDArray[np.void]) -> NDArray[np.int32]:
    """What the kernels need of these JPEGs, as 2×N×2: starts and then sizes, each as (y, x)."""
    return np.stack([jpegs["window_start"], jpegs["window_size"]])


@cache
def blank_jpeg() -> NDArray[np.uint8]:
    """Stands in where there is nothing to decode, since an empty buffer is fatal to DALI."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG")
    return np.frombuffer(file.getvalue(), np.uint8)


def fetch(step: Step, split: Split, shards: ShardReader, allocate: Allocate) -> Fetched:
    """A failed read is returned, not raised, so that it can reach the trainer in its turn."""
    ranges, table = step.ranges, step.table
    mask_ends = table["mask_words"].cumsum()
    table["mask_start"] = mask_starts = mask_ends - table["mask_words"]
    mask_bytes = _aligned(4 * int(mask_ends[-1]) + 1)  # never empty
    slots = _aligned(ranges["head_size"].astype(np.int64))
    ends = mask_bytes + slots.cumsum().reshape(-1, 2)
    step.jpegs["offset"] = starts = ends - slots
    data = allocate(int(ends[-1, -1]))
    address = data.ctypes.data
    ranges["head"], ranges["tail"][:, 1] = address + starts, address + 4 * mask_starts
    shards.read(ranges)
    error = read_error(split, step) if ranges["status"].any() else None
    return Fetched(step, data, data[:mask_bytes].view(np.uint32), error)


def _aligned(size: Any) -> Any:
    return (size + _JPEG_ALIGNMENT - 1) & -_JPEG_ALIGNMENT
