"""The inputs of a back end, in the memory layouts of kernels/table.h."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._support.library import library
from ...errors import UsageError
from ..plan.operations import OPERATION, Operations
from ..plan.table import SAMPLE

IMAGE = np.dtype([("data", "u8"), ("strides", "i8", 3), ("size", "i4", 2), ("channels", "i4"), ("device_id", "i4")])
JPEG = np.dtype(
    [(name, "i8") for name in ("offset", "size", "table_start", "table_size")]
    + [(name, "i4", 2) for name in ("image_size", "window_start", "window_size")]
)
BATCH_PASS = np.dtype(
    [(name, "u8") for name in ("images", "transformed", "operations", "noise")]
    + [(name, "i4") for name in ("count", "height", "width", "type", "channels_last", "operations_each")]
    + [("mean", "f4", 3), ("std", "f4", 3)]
    + [(name, "i4") for name in ("top", "left", "bottom", "right", "swaps")]
    + [("weight", "f4")]
)
_OVER_CAPACITY = -2


def describe(capsules: Sequence[Any]) -> NDArray[np.void]:
    """The IMAGE records of DLPack capsules, which the caller keeps alive."""
    walk = ctypes.pythonapi.PyList_GetItem, ctypes.pythonapi.PyCapsule_GetPointer
    images = np.empty(len(capsules), IMAGE)
    if (bad := library().describe(list(capsules), len(images), *walk, images.ctypes.data)) >= 0:
        raise UsageError(
            f"ForAug takes uint8 HWC images, and sample {bad} is not one. Convert or normalise afterwards."
        )
    return images


def windows_of(images: NDArray[np.void], windows: NDArray[np.int32]) -> NDArray[np.void]:
    """Crops whole images to the plan's windows, without copying."""
    start, size = windows
    if np.any(start < 0) or np.any(start + size > images["size"]):
        raise UsageError("an image is smaller than its plan says.")
    cropped = images.copy()
    cropped["data"] += (start * images["strides"][:, :2]).sum(axis=1).astype(np.uint64)
    cropped["size"] = size
    return cropped


@dataclass(frozen=True)
class Work:
    """One batch for a back end, with its images decoded."""

    table: NDArray[np.void]
    operations: Operations
    backgrounds: NDArray[np.void]
    foregrounds: NDArray[np.void]
    masks: NDArray[np.uint32]
    rows: NDArray[np.int64] | None = None  # for a view: its rows among the shared images, for error messages

    def bind(self, target: "Target", *, one_at_a_time: bool) -> tuple[NDArray[np.uint8], NDArray[np.uint8], int]:
        """The kernels' Job and Stage records, and the scratch bytes that they need."""
        count, operations = len(self.table), np.ascontiguousarray(self.operations, OPERATION)
        inputs = [np.ascontiguousarray(self.table, SAMPLE), self.backgrounds, self.foregrounds, operations]
        if any(len(each) != count or not each.flags.c_contiguous for each in inputs):
            raise ValueError("the table, the operations and the images must be contiguous and of one length")
        jobs = np.empty((count, library().job_size()), np.uint8)
        stages, scratch_bytes = np.empty((operations.size, library().stage_size()), np.uint8), ctypes.c_int64()
        limits = count, operations.shape[1], len(self.masks), target.capacity, target.noise is not None
        results = jobs.ctypes.data, stages.ctypes.data, ctypes.byref(scratch_bytes)
        bad = library().bind(*(each.ctypes.data for each in inputs), *limits, one_at_a_time, *results)
        if bad == _OVER_CAPACITY:
            raise ValueError(f"the samples do not fit the {target.capacity} pixels of their target")
        if bad >= 0:
            sample, part = divmod(bad, 2)
            raise SampleMismatch(sample if self.rows is None else int(self.rows[sample, part]), part)
        return jobs, stages, scratch_bytes.value


@dataclass(frozen=True)
class EncodedWork:
    """One batch for a back end that also decodes. `data` starts with the masks, and holds the N×2 `jpegs`."""

    table: NDArray[np.void]
    operations: Operations
    jpegs: NDArray[np.void]
    data: NDArray[np.uint8]
    mask_words: int

    def bind(self, *, one_at_a_time: bool) -> tuple[NDArray[np.uint8], Work, int, int]:
        """Returns the decoder's records, the Work to render next, and the bytes needed for scratch and for GPU windows.

        The Work's images hold offsets in place of addresses. On a GPU the offsets are into the windows' buffer.
        """
        count, jpegs, data = len(self.jpegs), np.ascontiguousarray(self.jpegs, JPEG), self.data
        if jpegs.shape != (count, 2) or not data.flags.c_contiguous or data.ctypes.data % 8:
            raise ValueError("each sample needs two JPEG records, and their bytes must be contiguous and aligned")
        decodes, images = np.empty((2 * count, library().decode_size()), np.uint8), np.empty((2, count), IMAGE)
        scratch_bytes, window_bytes = ctypes.c_int64(), ctypes.c_int64()
        results = decodes.ctypes.data, images.ctypes.data, ctypes.byref(scratch_bytes), ctypes.byref(window_bytes)
        bad = library().bind_jpegs(jpegs.ctypes.data, count, data.ctypes.data, len(data), one_at_a_time, *results)
        if bad >= 0:
            raise SampleMismatch(*divmod(bad, 2))
        masks = data[: 4 * self.mask_words].view(np.uint32)
        work = Work(self.table, self.operations, images[0], images[1], masks)
        return decodes, work, scratch_bytes.value, window_bytes.value


@dataclass(frozen=True)
class View:
    """One of several batches that are made from the same decoded images."""

    table: NDArray[np.void]
    operations: Operations
    rows: NDArray[np.int64]  # N×2: the row of each sample's background and foreground among the shared images
    windows: NDArray[np.int32]  # N×2×2×2: the start and size of the crop window in each of those two images

    def work_from(self, shared: Work) -> Work:
        backgrounds, foregrounds = (
            windows_of(images[self.rows[:, part]], self.windows[:, part].swapaxes(0, 1))
            for part, images in enumerate([shared.backgrounds, shared.foregrounds])
        )
        return Work(self.table, self.operations, backgrounds, foregrounds, shared.masks, self.rows)


class SampleMismatch(UsageError):
    """An image that does not match its plan. The back end can identify it only by its index in the batch."""

    def __init__(self, sample: int, part: int) -> None:
        super().__init__(sample, part)
        self.sample, self.part = sample, part  # 0 for the background, 1 for the foreground

    def __str__(self) -> str:
        return f"sample {self.sample} is not of the size that its plan says, or is over 268 million pixels."


@dataclass(frozen=True)
class Target:
    """The output buffers, as addresses on the back end's device. Samples are contiguous, and `masks` may be 0."""

    images: int
    masks: int
    capacity: int  # how many pixels `images` and `masks` each have room for
    levels: NDArray[Any]  # 3×256: what each channel's 8-bit levels become. Its item size is the output's
    channels_last: bool
    noise: NDArray[Any] | None = None  # like `levels`, for erasing: see levels.py
    boxes: int = 0  # four floats for each sample, which need `masks`


NO_MASKS = np.zeros(1, np.uint32)


def host_bytes(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8)
