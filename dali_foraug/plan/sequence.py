"""Draws what happens to an image after its crop. This is the one place that says in which order."""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from ..recipe import ERASE_MODES, Recipe
from .draws import Draws, Slot, offset_within
from .operations import OPERATION, Kind, Operations, operations_of
from .policies import draw_policy

_EFFECTS = np.array([Kind.GREYSCALE, Kind.SOLARISE, Kind.BLUR])
_BLUR_SIGMAS = (0.1, 2.0)
_JITTER_ORDERS = np.array(list(permutations([Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION])))
# timm's.
_ERASED_AREAS, _NARROWEST_ERASURE, _ERASURE_TRIES = (0.02, 1 / 3), 0.3, 10
_SLOTS_PER_ERASURE = _ERASURE_TRIES + 2


def draw_operations(recipe: Recipe, draws: Draws, size: NDArray[np.int64]) -> Operations:
    """N×K: each sample's operations in turn, for images of the 2×N `size`. Normalising comes before the erasures."""
    columns = [
        *draw_policy(recipe, draws, size),
        *_draw_effect(recipe, draws),
        *_draw_jitter(recipe, draws),
        *_draw_erasures(recipe, draws, size),
    ]
    operations = np.empty((len(draws), len(columns)), OPERATION)
    whole = f"V{OPERATION.itemsize}"  # or NumPy would copy field by field
    for place, column in enumerate(columns):
        operations.view(whole)[:, place] = column.view(whole)
    return operations


def _draw_effect(recipe: Recipe, draws: Draws) -> list[Operations]:
    if not recipe.three_augment:
        return []
    kinds = _EFFECTS[(len(_EFFECTS) * draws.pair(Slot.FLIP_AND_EFFECT)[1]).astype(np.int64)]
    sigma = _BLUR_SIGMAS[0] + draws.pair(Slot.BLUR_AND_ORDER)[0] * (_BLUR_SIGMAS[1] - _BLUR_SIGMAS[0])
    return [operations_of(len(draws), kinds, np.where(kinds == Kind.BLUR, sigma, 128))]


def _draw_jitter(recipe: Recipe, draws: Draws) -> list[Operations]:
    if not recipe.color_jitter:
        return []
    orders = _JITTER_ORDERS.take((draws.pair(Slot.BLUR_AND_ORDER)[1] * len(_JITTER_ORDERS)).astype(np.int64), axis=0)
    uniforms = [*draws.pair(Slot.BRIGHTNESS_AND_CONTRAST), draws.uniform(Slot.SATURATION)]
    return [
        operations_of(len(draws), kinds, 1 + recipe.color_jitter * (2 * uniform - 1))
        for kinds, uniform in zip(orders.T, uniforms, strict=True)
    ]


def _draw_erasures(recipe: Recipe, draws: Draws, size: NDArray[np.int64]) -> list[Operations]:
    if not recipe.erase:
        return []
    chance_draw, count_draw = draws.pair(Slot.ERASE)
    counts = (1 + (count_draw * recipe.erase_count).astype(np.int64)) * (chance_draw < recipe.erase)
    erasures = []
    for number in range(recipe.erase_count):
        slot, box = Slot.ERASURES + _SLOTS_PER_ERASURE * number, np.zeros_like(size)
        pending = np.flatnonzero(counts > number)
        for attempt in range(_ERASURE_TRIES):
            area_draw, aspect_draw = draws[pending].pair(slot + attempt)
            share = (_ERASED_AREAS[0] + area_draw * (_ERASED_AREAS[1] - _ERASED_AREAS[0])) / counts[pending]
            side, stretch = np.sqrt(share * size[:, pending].prod(axis=0)), _NARROWEST_ERASURE ** (aspect_draw - 0.5)
            tried = np.rint([side * stretch, side / stretch])
            accepted = (tried < size[:, pending]).all(axis=0)
            box[:, pending[accepted]] = tried[:, accepted]
            pending = pending[~accepted]
        start = offset_within(size - box, draws.pair(slot + _ERASURE_TRIES))
        erasure = operations_of(len(draws), Kind.ERASE * box.all(axis=0), *start, *box)
        erasure["option"], erasure["word"] = ERASE_MODES.index(recipe.erase_mode), draws.bits(slot + _ERASURE_TRIES + 1)
        erasures.append(erasure)
    return erasures
