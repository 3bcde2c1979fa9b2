"""The OPERATION record, which describes one image operation for kernels/operations.h to carry out."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

Operations = NDArray[np.void]


class Kind(IntEnum):
    """As in kernels/table.h, which explains each one's values."""

    NOTHING = 0
    GREYSCALE = 1
    SOLARISE = 2
    BLUR = 3
    BRIGHTNESS = 4
    CONTRAST = 5
    SATURATION = 6
    SOLARISE_ADD = 7
    POSTERISE = 8
    AUTOCONTRAST = 9
    EQUALISE = 10
    SHARPNESS = 11
    AFFINE = 12
    ERASE = 13
    HUE = 14


OPERATION = np.dtype([("kind", "i4"), ("option", "i4"), ("values", "f4", 6), ("word", "u8")])


def operations_of(count: int, kind: ArrayLike, *values: ArrayLike) -> Operations:
    """An array of `count` OPERATION records, one for each sample."""
    operations = np.zeros(count, OPERATION)
    operations["kind"] = kind
    for place, value in enumerate(values):
        operations["values"][:, place] = value
    return operations
