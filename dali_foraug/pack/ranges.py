"""Reads byte ranges of a split's shards, each checked against its checksum."""

import ctypes
import os
import resource
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..library import library
from ..messages import first_few
from .retries import is_transient, with_retries
from .stalls import watched

# Mirrors Range in kernels/table.h.
RANGE = np.dtype(
    [(name, "u8") for name in ("offset", "head", "tail")]
    + [(name, "u4") for name in ("head_size", "tail_size", "shard", "checksum")]
    + [("status", "i4"), ("unused", "i4")]
)
# The statuses that mean a damaged pack. Any other but 0 is an errno.
DAMAGE = {-1: "the file ends early", -2: "its bytes do not match their checksum"}
UNDER_WAY = -3  # what another thread sees while a range is being read


def locate(ranges: NDArray[np.void], parts: NDArray[np.void] | np.void) -> None:
    """Points RANGE records at these parts of index rows. The caller adds where the bytes go."""
    for name in ("offset", "shard", "checksum"):
        ranges[name] = parts[name]
    ranges["head_size"] = parts["size"]


def cause_of(status: int) -> str:
    return DAMAGE.get(status) or os.strerror(status)


class ShardReader:
    """Any thread may call `read`. Shards stay open until the reader is dropped, as far as `ulimit -n` allows.

    One reader keeps at most a quarter of that limit open, and all of a process's together at most half.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, names = paths, (ctypes.c_char_p * len(paths))(*map(os.fsencode, paths))
        limit = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 1 << 30)
        self._shards = library().open_shards(names, len(paths), limit // 4, limit // 2)
        # Not at exit, when a thread may still be reading.
        weakref.finalize(self, library().close_shards, self._shards).atexit = False

    def read(self, ranges: NDArray[np.void], base: int = 0) -> bool:
        """Reads contiguous RANGE records, whose places count from the address `base`, and says whether all are sound.

        A range that fails is read again from a reopened file: for a minute after a fault of the storage, else once.
        Its status then says what is wrong.
        """

        def busy_shards() -> str:
            statuses = ranges["status"].copy()
            busy = ranges["shard"][statuses == UNDER_WAY if UNDER_WAY in statuses else statuses != 0]
            return first_few([str(self._paths[shard]) for shard in np.unique(busy)], most=2)

        try:
            return watched(lambda: with_retries(lambda is_retry: self._attempt(ranges, base, is_retry)), busy_shards)
        except OSError:
            return False

    def _attempt(self, ranges: NDArray[np.void], base: int, is_retry: bool) -> bool:
        if not library().read(self._shards, ranges.ctypes.data, ranges.size, base, is_retry):
            return True
        failed = ranges[ranges["status"] != 0]
        for status, shard in zip(failed["status"].tolist(), failed["shard"].tolist(), strict=True):
            if is_transient(status):
                raise OSError(status, cause_of(status), self._paths[shard])
        return not is_retry and self._attempt(ranges, base, True)
