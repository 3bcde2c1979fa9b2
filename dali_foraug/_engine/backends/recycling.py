"""Host memory that is used again once nobody holds it."""

import weakref
from collections import deque

import numpy as np
from numpy.typing import NDArray


class Recycler:
    """Spares large arrays the kernel's work of mapping, zeroing and unmapping them. Any thread may call it.

    An array's memory comes back when that very array is freed: a NumPy view of it does not keep it alive.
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
