"""The byte ranges of shards that kernels/read.cpp reads, and the statuses that it reports."""

import os

import numpy as np
from numpy.typing import NDArray

# Mirrors Range in kernels/table.h.
RANGE = np.dtype(
    [(name, "u8") for name in ("offset", "head", "tail")]
    + [(name, "u4") for name in ("head_size", "tail_size", "shard", "checksum")]
    + [("status", "i4"), ("unused", "i4")]
)
# The statuses that mean a damaged pack. A positive status is an errno, and 0 is success.
DAMAGE = {-1: "the file ends early", -2: "its bytes do not match their checksum"}
UNDER_WAY = -3  # what another thread sees while a range is being read


def locate(ranges: NDArray[np.void], parts: NDArray[np.void] | np.void) -> None:
    """Points RANGE records at these parts of index rows. The caller sets the destination of the bytes."""
    for name in ("offset", "shard", "checksum"):
        ranges[name] = parts[name]
    ranges["head_size"] = parts["size"]


def cause_of(status: int) -> str:
    return DAMAGE.get(status) or os.strerror(status)
