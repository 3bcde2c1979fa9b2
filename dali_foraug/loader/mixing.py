"""Mixup, CutMix and label smoothing, as timm's `Mixup` defines them in its batch mode."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from .._engine.plan.draws import Stream, key_of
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


def soft_labels(labels: torch.Tensor, classes: int, smoothing: float) -> torch.Tensor:
    targets = torch.full((len(labels), classes), smoothing / classes, dtype=torch.float32, device=labels.device)
    return targets.scatter_(1, labels[:, None], 1 - smoothing + smoothing / classes)


def mixed_targets(targets: torch.Tensor, mix: Mix) -> torch.Tensor:
    """Leaves an unmixed batch untouched, so that a NaN in one sample's targets does not spread to its partner."""
    return targets if mix.share == 1 else targets.lerp_(targets.flip(0), 1 - mix.share)
