"""Draws a scene: the object's size and place, and with it the crop, the flips and the operations.

Sizes and offsets are 2×N arrays, y first, in pixels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...recipe import Recipe
from .crops import Crop
from .draws import Draws, Floats, Ints, Slot, offset_within, rounded
from .operations import OPERATION, Operations

_MAX_BOX_SIDE = 2**24
_MAX_BATES_TERMS = 64


@dataclass(frozen=True)
class Placement:
    """Resizes the foreground, cuts a box from it, feathers that, and pastes it at `position`."""

    present: NDArray[np.bool_]
    foreground_size: Ints
    resized: Ints
    box_start: Ints
    box_size: Ints
    position: Ints
    feather_sigma: Floats
    after_crop: bool


@dataclass(frozen=True)
class Scene:
    """What happens to the pixels of N samples, whichever images they come from."""

    crop: Crop
    placement: Placement | None = None
    flips: NDArray[np.bool_] | None = None  # 2×N
    operations: Operations | None = None  # N×K

    @property
    def operation_rows(self) -> Operations:
        """`operations`, or N empty rows."""
        return np.empty((self.crop.size.shape[1], 0), OPERATION) if self.operations is None else self.operations


def draw_placement(
    recipe: Recipe,
    draws: Draws,
    *,
    canvas_size: Ints,
    foreground_size: Ints,
    mean_alpha: Floats,
    ratios: Floats,
    random_cut: bool,
    after_crop: bool,
) -> Placement:
    """`ratios` is 2×N: the foreground's and the background's ratio. A `mean_alpha` of 0 means no object."""
    size_draw, feather_draw = draws.pair(Slot.SIZE_AND_FEATHER)
    if recipe.foreground_size == "range":
        low, high = ratios.min(axis=0), ratios.max(axis=0)
    elif recipe.foreground_size == "min":  # a background with no foreground has ratio 0, which would hide the object
        low = high = np.where(ratios[1] > 0, ratios.min(axis=0), ratios[0])
    else:
        low = high = getattr(ratios, recipe.foreground_size)(axis=0)
    low, high = low * (1 - recipe.size_jitter), high * (1 + recipe.size_jitter)
    share = (low + size_draw * (high - low)) * recipe.size_factor / (1 if recipe.cell is None else 9)

    present = (mean_alpha > 0) & (recipe.size_factor > 0)
    alpha_sum = np.where(present, mean_alpha * foreground_size.prod(axis=0), 1)
    scale = np.sqrt(share * canvas_size.prod(axis=0) / alpha_sum)
    resized = rounded(np.clip(foreground_size * scale, 1, _MAX_BOX_SIDE))
    box = np.minimum(resized, canvas_size)
    box_start = offset_within(resized - box, draws.pair(Slot.CUT)) if random_cut else (resized - box) // 2

    along = _bates(draws, recipe.bates)
    if recipe.cell is None:
        first, travel = -recipe.jut_out * box, canvas_size - box * (1 - 2 * recipe.jut_out)
    else:
        first, travel = np.array(divmod(recipe.cell, 3))[:, None] * canvas_size / 3, canvas_size / 3 - box
    position = rounded(first + np.where(travel < 0, 0.5, along) * travel)
    sigma = recipe.feather * (0.1 + 0.9 * feather_draw)
    return Placement(present, foreground_size, resized, box_start, box, position, sigma, after_crop)


def _bates(draws: Draws, order: int) -> Floats:
    terms = abs(order)
    if terms == 0:
        return np.full((2, len(draws)), 0.5)
    summed = min(terms, _MAX_BATES_TERMS)
    total = draws.pair(Slot.POSITION)
    for term in range(1, summed):
        total += draws.pair(Slot.POSITION + term)
    # The mean of 64 terms is as good as normal, so for more it is enough to scale the spread.
    mean = 0.5 + (total / summed - 0.5) * (summed / terms) ** 0.5
    return mean if order > 0 else (mean + 0.5) % 1


def draw_flips(recipe: Recipe, draws: Draws) -> NDArray[np.bool_]:
    vertical, horizontal = (
        draws.pair(slot)[0] for slot in (Slot.VERTICAL_FLIP_AND_INTERPOLATION, Slot.FLIP_AND_EFFECT)
    )
    return np.stack([vertical < recipe.vertical_flip, horizontal < recipe.flip])
