"""Reads one step's bytes into one buffer."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...errors import PackError
from ...pack import Split
from ...pack.ranges import DAMAGE, cause_of
from ...pack.retries import unreadable
from ...pack.storage import Storage
from ..backends.native import EncodedWork, Work
from .steps import Step

Allocate = Callable[[int], NDArray[np.uint8]]  # takes a size in bytes, and returns host memory


@dataclass(frozen=True)
class Fetched:
    """A step with its bytes."""

    step: Step
    data: NDArray[np.uint8]
    error: PackError | None
    kept_alive: list[object] = field(default_factory=list)  # views of `data` that another library is using

    @property
    def masks(self) -> NDArray[np.uint32]:
        return self.data[: 4 * self.step.mask_words].view(np.uint32)

    def encoded(self) -> EncodedWork:
        """The step's work for the built-in decoder."""
        return EncodedWork(self.step.table, self.step.operations, self.step.jpegs, self.data, self.step.mask_words)

    def decoded(self, backgrounds: NDArray[np.void], foregrounds: NDArray[np.void]) -> Work:
        """The step's work, given the IMAGE records of the crop windows that another decoder produced."""
        return Work(self.step.table, self.step.operations, backgrounds, foregrounds, self.masks)

    def files(self, jpegs: NDArray[np.void]) -> list[memoryview]:
        """The bytes of some of the step's JPEG records, for a decoder that takes them one by one."""
        data, blank = self.data.data, blank_jpeg().data  # quicker to slice and to hand over than arrays
        places = zip(jpegs["offset"].tolist(), jpegs["size"].tolist(), strict=True)
        return [data[offset : offset + size] if size else blank for offset, size in places]


def wanted_windows(jpegs: NDArray[np.void]) -> NDArray[np.int32]:
    """The crop windows that the kernels need from these JPEGs, as 2×N×2: starts and then sizes, each as (y, x)."""
    return np.stack([jpegs["window_start"], jpegs["window_size"]])


@cache
def blank_jpeg() -> NDArray[np.uint8]:
    """A placeholder for a missing JPEG, since an empty buffer is fatal to DALI."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG")
    return np.frombuffer(file.getvalue(), np.uint8)


def fetch(step: Step, split: Split, storage: Storage, allocate: Allocate) -> Fetched:
    """A failed read is returned, not raised, so that the trainer gets the error when it reaches that step."""
    data = allocate(step.data_bytes)
    error = None if storage.read_ranges(step.ranges, data) else read_error(split, step)
    return Fetched(step, data, error)


def error_about(split: Split, step: Step, sample: int, part: int, action: str, cause: str) -> PackError:
    kind = "foreground" if part else "original" if step.is_original[sample] else "background"
    shard = split.shard_paths[step.ranges["shard"][sample, part]]
    return PackError(
        f"cannot {action} the {kind} of {split.keys[step.source_rows[sample, part]]} in {shard}: {cause}. "
        "Run dali-foraug verify on the pack, and copy or pack it again."
    )


def read_error(split: Split, step: Step) -> PackError:
    """The error for a step's first failed read. It advises repacking only if the pack is damaged."""
    statuses = step.ranges["status"]
    sample, part = np.argwhere(statuses)[0]
    if (status := int(statuses[sample, part])) in DAMAGE:
        return error_about(split, step, sample, part, "read", cause_of(status))
    # The message omits the image's key: reading the key would need the storage that has just failed.
    return unreadable(split.shard_paths[step.ranges["shard"][sample, part]], OSError(status, cause_of(status)))
