"""Draws a scene: the crop, the object's size and place, and the colour changes.

Sizes and offsets are 2×N arrays, y first, in pixels.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..recipe import Recipe
from .draws import Draws, Slot

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

NO_EFFECT, GREYSCALE, SOLARISE, BLUR = range(4)
BRIGHTNESS, CONTRAST, SATURATION = range(3)

_JITTER_ORDERS = np.array(list(permutations(range(3))))
_BLUR_SIGMAS = (0.1, 2.0)
_CROP_TRIES = 10
_WIDEST_ASPECT = 4 / 3
_SIMPLE_CROP_PADDING = 4
_MAX_BOX_SIDE = 2**24
_MAX_BATES_TERMS = 64


@dataclass(frozen=True)
class Crop:
    """Takes a region of the image, resizes it, and keeps `size` pixels from `start` on, reflecting at the edges."""

    region_start: Ints
    region_size: Ints
    resized: Ints
    start: Ints
    size: Ints

    @classmethod
    def whole(cls, size: Ints) -> "Crop":
        zeros = np.zeros_like(size)
        return cls(zeros, size, size, zeros, size)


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
class Look:
    flip: NDArray[np.bool_]
    effect: Ints
    blur_sigma: Floats
    jitter_steps: Ints  # N×3, in the order of use
    jitter_factors: Floats  # N×3, in that order too


@dataclass(frozen=True)
class Scene:
    crop: Crop
    placement: Placement | None = None
    look: Look | None = None


def _rounded(values: ArrayLike) -> Ints:
    return np.rint(values).astype(np.int64)


def _offset_within(slack: Ints, uniform: Floats) -> Ints:
    return (uniform * (slack + 1)).astype(np.int64)


def draw_crop(recipe: Recipe, draws: Draws, image_size: Ints, scale_range: Floats) -> Crop:
    output = np.full_like(image_size, recipe.image_size)
    zeros = np.zeros_like(image_size)
    if recipe.crop == "random-resized":
        return Crop(*_random_region(draws, image_size, scale_range), output, zeros, output)
    if recipe.crop == "simple":
        resized = recipe.image_size * image_size // image_size.min(axis=0)
        start = _offset_within(resized + 2 * _SIMPLE_CROP_PADDING - output, draws.pair(Slot.CROP_AT))
        return Crop(zeros, image_size, resized, start - _SIMPLE_CROP_PADDING, output)
    resized = int(recipe.image_size / recipe.crop_pct) * image_size // image_size.min(axis=0)
    return Crop(zeros, image_size, resized, _rounded((resized - output) / 2), output)


def _random_region(draws: Draws, image_size: Ints, scale_range: Floats) -> tuple[Ints, Ints]:
    # Where no try fits: the largest central region of an allowed aspect.
    size = np.minimum(image_size, _rounded(image_size[::-1] * _WIDEST_ASPECT))
    low, high = scale_range * image_size.prod(axis=0)
    pending = np.arange(len(draws))
    for attempt in range(_CROP_TRIES):
        area_draw, aspect_draw = draws[pending].pair(Slot.CROP_TRIES + attempt)
        side = np.sqrt(low[pending] + area_draw * (high - low)[pending])
        stretch = np.exp((aspect_draw - 0.5) * np.log(_WIDEST_ASPECT))
        tried = _rounded(np.stack([side / stretch, side * stretch]))
        fits = ((tried > 0) & (tried <= image_size.take(pending, axis=1))).all(axis=0)
        for axis in range(2):
            size[axis, pending[fits]] = tried[axis, fits]
        pending = pending[~fits]
        if not len(pending):
            break
    start = _offset_within(image_size - size, draws.pair(Slot.CROP_AT))
    start[:, pending] = (image_size[:, pending] - size[:, pending]) // 2
    return start, size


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
    """`ratios` is 2×N: the foreground's and the background's. A `mean_alpha` of 0 means that there is no object."""
    size_draw, feather_draw = draws.pair(Slot.SIZE_AND_FEATHER)
    if recipe.foreground_size == "range":
        low, high = ratios.min(axis=0), ratios.max(axis=0)
    else:
        low = high = getattr(ratios, recipe.foreground_size)(axis=0)
    low, high = low * (1 - recipe.size_jitter), high * (1 + recipe.size_jitter)
    share = (low + size_draw * (high - low)) * recipe.size_factor / (1 if recipe.cell is None else 9)

    present = mean_alpha > 0
    alpha_sum = np.where(present, mean_alpha * foreground_size.prod(axis=0), 1)
    scale = np.sqrt(share * canvas_size.prod(axis=0) / alpha_sum)
    resized = _rounded(np.clip(foreground_size * scale, 1, _MAX_BOX_SIDE))
    box = np.minimum(resized, canvas_size)
    box_start = _offset_within(resized - box, draws.pair(Slot.CUT)) if random_cut else (resized - box) // 2

    along = _bates(draws, recipe.bates)
    if recipe.cell is None:
        first, travel = -recipe.jut_out * box, canvas_size - box * (1 - 2 * recipe.jut_out)
    else:
        first, travel = np.array(divmod(recipe.cell, 3))[:, None] * canvas_size / 3, canvas_size / 3 - box
    position = _rounded(first + np.where(travel < 0, 0.5, along) * travel)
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
    # So many terms are as good as normal: more would only narrow the spread.
    mean = 0.5 + (total / summed - 0.5) * (summed / terms) ** 0.5
    return mean if order > 0 else (mean + 0.5) % 1


def draw_look(recipe: Recipe, draws: Draws) -> Look:
    flip_draw, effect_draw = draws.pair(Slot.FLIP_AND_EFFECT)
    blur_draw, order_draw = draws.pair(Slot.BLUR_AND_ORDER)
    factor_draws = np.vstack([draws.pair(Slot.BRIGHTNESS_AND_CONTRAST), draws.uniform(Slot.SATURATION)]).T
    return Look(
        flip=flip_draw < recipe.flip,
        effect=(GREYSCALE + (3 * effect_draw).astype(np.int64)) * recipe.three_augment,
        blur_sigma=_BLUR_SIGMAS[0] + blur_draw * (_BLUR_SIGMAS[1] - _BLUR_SIGMAS[0]),
        jitter_steps=_JITTER_ORDERS.take((order_draw * len(_JITTER_ORDERS)).astype(np.int64), axis=0),
        jitter_factors=1 + recipe.color_jitter * (2 * factor_draws - 1),
    )
