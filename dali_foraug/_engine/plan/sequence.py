"""Draws the operations that follow an image's crop. Their order is defined only here."""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from ...recipe import ERASE_MODES, Recipe
from .draws import Draws, Floats, Slot, offset_within
from .operations import OPERATION, Kind, Operations, operations_of
from .policies import draw_policy

_EFFECTS = np.array([Kind.GREYSCALE, Kind.SOLARISE, Kind.BLUR])
_BLUR_SIGMAS = (0.1, 2.0)
_SOLARISED_FROM = 128
_JITTERS = np.array([Kind.BRIGHTNESS, Kind.CONTRAST, Kind.SATURATION, Kind.HUE])
_HUES_PER_TURN = 255  # in Pillow's HSV
# The constants of timm's RandomErasing.
_ERASED_AREAS, _NARROWEST_ERASURE, _ERASURE_TRIES = (0.02, 1 / 3), 0.3, 10
_SLOTS_PER_ERASURE = _ERASURE_TRIES + 2


def draw_operations(recipe: Recipe, draws: Draws, size: NDArray[np.int64]) -> Operations:
    """N×K: each sample's operations in turn, for images of the 2×N `size`. Normalising comes before the erasures."""
    columns = [
        *draw_policy(recipe, draws, size),
        *_draw_effect(recipe, draws),
        *_draw_jitter(recipe, draws),
        *_draw_separate_effects(recipe, draws),
        *_draw_erasures(recipe, draws, size),
    ]
    operations = np.empty((len(draws), len(columns)), OPERATION)
    whole = f"V{OPERATION.itemsize}"  # viewed as raw bytes, or NumPy would copy field by field
    for place, column in enumerate(columns):
        operations.view(whole)[:, place] = column.view(whole)
    return operations


def jitter_columns(recipe: Recipe, columns: int) -> range:
    """The jitter's columns in `draw_operations`' result. Found by position, since a policy uses the same kinds."""
    steps = np.count_nonzero(jitter_strengths(recipe)) if recipe.color_jitter and recipe.color_jitter_prob else 0
    effects = np.count_nonzero([recipe.grayscale_prob, recipe.gaussian_blur_prob, recipe.solarize_prob])
    end = columns - effects - (recipe.erase_count if recipe.erase else 0)
    return range(end - steps, end)


def _draw_effect(recipe: Recipe, draws: Draws) -> list[Operations]:
    if not recipe.three_augment:
        return []
    kinds = _EFFECTS[(len(_EFFECTS) * draws.pair(Slot.FLIP_AND_EFFECT)[1]).astype(np.int64)]
    sigma = _blur_sigma(draws.pair(Slot.BLUR_AND_ORDER)[0])
    return [operations_of(len(draws), kinds, np.where(kinds == Kind.BLUR, sigma, _SOLARISED_FROM))]


def _blur_sigma(uniform: Floats) -> Floats:
    return _BLUR_SIGMAS[0] + uniform * (_BLUR_SIGMAS[1] - _BLUR_SIGMAS[0])


def jitter_strengths(recipe: Recipe) -> tuple[float, ...]:
    """The strengths of the brightness, contrast, saturation and hue jitter."""
    given = recipe.color_jitter
    return given if isinstance(given, tuple) else (given, given, given, 0.0)


def _draw_jitter(recipe: Recipe, draws: Draws) -> list[Operations]:
    """Like torchvision's ColorJitter: applies the adjustments of nonzero strength, in random order."""
    if not recipe.color_jitter or not recipe.color_jitter_prob:
        return []
    strengths = np.array(jitter_strengths(recipe))
    orders = np.array(list(permutations(np.flatnonzero(strengths))))
    orders = orders.take((draws.pair(Slot.BLUR_AND_ORDER)[1] * len(orders)).astype(np.int64), axis=0)
    chance_draw, fourth_draw = draws.pair(Slot.JITTER_CHANCE_AND_FOURTH)
    uniforms = [*draws.pair(Slot.BRIGHTNESS_AND_CONTRAST), draws.uniform(Slot.SATURATION), fourth_draw]
    columns = []
    for chosen, uniform in zip(orders.T, uniforms, strict=False):
        kinds, change = _JITTERS.take(chosen), strengths.take(chosen) * (2 * uniform - 1)
        amounts = np.where(kinds == Kind.HUE, _HUES_PER_TURN * change, 1 + change)
        columns.append(operations_of(len(draws), kinds * (chance_draw < recipe.color_jitter_prob), amounts))
    return columns


def _draw_separate_effects(recipe: Recipe, draws: Draws) -> list[Operations]:
    columns = []
    for kind, slot, chance in (
        (Kind.GREYSCALE, Slot.GREYSCALE, recipe.grayscale_prob),
        (Kind.BLUR, Slot.BLUR, recipe.gaussian_blur_prob),
        (Kind.SOLARISE, Slot.SOLARISE, recipe.solarize_prob),
    ):
        if chance:
            chance_draw, sigma_draw = draws.pair(slot)
            amount = _blur_sigma(sigma_draw) if kind == Kind.BLUR else _SOLARISED_FROM
            columns.append(operations_of(len(draws), kind * (chance_draw < chance), amount))
    return columns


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
