"""Mixup, CutMix and label smoothing, as timm's `Mixup` defines them in its batch mode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from .._engine.plan.draws import Ints, Stream, key_of
from .._engine.plan.order import Cursor
from ..recipe import Recipe


@dataclass(frozen=True)
class Mix:
    """Each sample keeps `share` of itself. The rest comes from the reversed batch: blended, or pasted in `box`."""

    share: float = 1.0
    box: tuple[slice, slice] | None = None


def draw_mix(recipe: Recipe, seed: int, cursor: Cursor, rank: int, size: Sequence[int] | None = None) -> Mix:
    """`size` is the batch's height and width, by default the recipe's."""
    if not recipe.mixes:
        return Mix()
    # RandomState, because NumPy keeps its streams the same in every release.
    random = np.random.RandomState(key_of(seed, Stream.MIX, *cursor, rank).view(np.uint32))
    if random.rand() >= recipe.mixup_prob:
        return Mix()
    cut = random.rand() < recipe.mixup_switch_prob if recipe.mixup and recipe.cutmix else bool(recipe.cutmix)
    alpha = recipe.cutmix if cut else recipe.mixup
    share = float(random.beta(alpha, alpha))
    if not cut:
        return Mix(share)

    def span(length: int) -> slice:
        side = int(length * (1 - share) ** 0.5)
        start = random.randint(0, length) - side // 2
        return slice(max(start, 0), min(start + side, length))

    rows, columns = map(span, size := size or recipe.output_size)
    area = (rows.stop - rows.start) * (columns.stop - columns.start)
    return Mix(1 - area / math.prod(size), (rows, columns))


def soft_label_peaks(labels: Ints, classes: int, smoothing: float, mix: Mix) -> tuple[Ints, NDArray[np.float32]]:
    """Each sample's own class and its partner's, as N×2, and their soft labels. Others have `smoothing / classes`."""
    peaks, floor = np.stack([labels, labels[::-1]], axis=1), smoothing / classes
    own, partners = (
        torch.from_numpy(np.where(peaks == each[:, None], 1 - smoothing + floor, floor).astype(np.float32))
        for each in peaks.T
    )
    return peaks, own.lerp_(partners, 1 - mix.share).numpy()


def mixed_targets(targets: torch.Tensor, mix: Mix) -> torch.Tensor:
    """Leaves an unmixed batch untouched, so that a NaN in one sample's targets does not spread to its partner."""
    return targets if mix.share == 1 else targets.lerp_(targets.flip(0), 1 - mix.share)
