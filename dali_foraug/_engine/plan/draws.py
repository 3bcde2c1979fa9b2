"""Counter-based random numbers: each draw is a hash of a key and a slot, so no state carries between samples.

Resuming a saved state relies on these exact numbers. Add slots; never renumber one or change the hash.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Stream(IntEnum):
    SAMPLE = 0
    ORDER = 1
    MIX = 2
    WEIGHTED_ORDER = 3
    VIEW = 4
    TRANSFORM = 5


class Slot(IntEnum):
    """Each choice has a counter of its own, so changing one option leaves the other draws as they were."""

    ORIGINAL = 0
    BACKGROUND = 1
    SIZE_AND_FEATHER = 2
    CUT = 3
    CROP_AT = 4
    FLIP_AND_EFFECT = 5
    BLUR_AND_ORDER = 6
    BRIGHTNESS_AND_CONTRAST = 7
    SATURATION = 8
    VERTICAL_FLIP_AND_INTERPOLATION = 9
    ERASE = 10
    JITTER_CHANCE_AND_FOURTH = 11
    GREYSCALE = 12
    BLUR = 13
    SOLARISE = 14
    CROP_TRIES = 100  # and the next nine
    POSITION = 200  # and one more for each further Bates term
    POLICY = 300  # three slots for each layer
    CROP_REDRAWS = 400  # one slot for each redraw
    ERASURES = 500  # twelve slots for each erased box


def scramble(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def key_of(seed: int, *parts: ArrayLike) -> NDArray[np.uint64]:
    key = scramble(np.array([seed % 2**64], np.uint64) + _GOLDEN)
    for part in parts:
        key = scramble(key + (np.asarray(part).astype(np.uint64).reshape(-1) + np.uint64(1)) * _GOLDEN)
    return key


class Draws:
    """The random numbers for a set of samples, each with its own key."""

    def __init__(self, keys: NDArray[np.uint64]) -> None:
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, samples: NDArray[np.intp]) -> "Draws":
        return Draws(self._keys[samples])

    def bits(self, slot: int) -> NDArray[np.uint64]:
        return scramble(self._keys + np.uint64((slot + 1) * int(_GOLDEN) % 2**64))

    def uniform(self, slot: int) -> NDArray[np.float64]:
        """One number in [0, 1) for each sample, fine enough to choose among billions."""
        return (self.bits(slot) >> np.uint64(11)).view(np.int64).astype(np.float64) * 2.0**-53

    def pair(self, slot: int) -> NDArray[np.float64]:
        """Two independent numbers in [0, 1) for each sample, as 2×N."""
        return np.multiply(self.bits(slot).view(np.uint32).reshape(-1, 2).T, 2.0**-32, order="C")


def rounded(values: ArrayLike) -> Ints:
    return np.rint(values).astype(np.int64)


def offset_within(slack: Ints, uniform: Floats) -> Ints:
    return (uniform * (slack + 1)).astype(np.int64)
