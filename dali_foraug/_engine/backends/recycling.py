"""A pool that reuses host memory once the array that held it is freed."""

import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray


class Recycler:
    """Saves the operating system from mapping, zeroing and unmapping large arrays. Thread-safe.

    Memory returns to the pool when the array from `take` is freed, even if a NumPy view of that array still exists.
    """

    def __init__(self, most_kept: int) -> None:
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=most_kept)

    def take(self, size: int) -> NDArray[np.uint8]:
        try:
            while len(block := self._free.pop()) < size:
                pass
        except IndexError:
            # Rounded up, so that it also fits a slightly larger array. Pages that are never touched cost nothing.
            block = np.empty(1 << size.bit_length(), np.uint8)
        array = block[:size]
        weakref.finalize(array, _give_back, weakref.ref(self), block).atexit = False
        return array


def _give_back(owner: "weakref.ref[Recycler]", block: NDArray[np.uint8]) -> None:
    if recycler := owner():
        recycler._free.append(block)
