"""Lossless alpha masks, run-length encoded by row, which is the form that the kernels read.

A mask is little-endian uint32 words: height + 1 positions, where row y owns runs positions[y] to positions[y + 1],
and then the runs, each `end << 8 | alpha` with `end` the column after its last pixel.
"""

import numpy as np
from numpy.typing import NDArray


def encode_mask(alpha: NDArray[np.uint8]) -> bytes:
    ends_run = np.ones(alpha.shape, bool)
    ends_run[:, :-1] = alpha[:, :-1] != alpha[:, 1:]
    last_pixels = np.flatnonzero(ends_run)
    height, width = alpha.shape
    positions = np.searchsorted(last_pixels, np.arange(height + 1) * width)
    runs = (last_pixels % width + 1) << 8 | alpha.ravel()[last_pixels]
    return np.concatenate([positions, runs]).astype("<u4").tobytes()


def decode_mask(data: bytes, height: int, width: int) -> NDArray[np.uint8]:
    """Raises ValueError where the runs do not tile the image."""
    words = np.frombuffer(data, "<u4").astype(np.int64)
    positions, runs = words[: height + 1], words[height + 1 :]
    if len(positions) <= height or positions[0] != 0 or positions[-1] != len(runs) or np.any(np.diff(positions) < 1):
        raise ValueError("the mask's row positions are damaged")
    ends = (runs >> 8) + width * np.repeat(np.arange(height), np.diff(positions))
    lengths = np.diff(ends, prepend=0)
    if np.any(lengths < 1) or np.any(runs[positions[1:] - 1] >> 8 != width):
        raise ValueError("the mask's runs do not fill its rows")
    return np.repeat((runs & 255).astype(np.uint8), lengths).reshape(height, width)
