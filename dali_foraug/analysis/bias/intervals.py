"""95% confidence intervals from per-image scores, by a Bayesian bootstrap.

Each bound is a quantile of the statistic under random (Dirichlet) weights on the images plus one pseudo-observation,
which has the most extreme score possible in that bound's direction. A sample without errors therefore still gets an
interval of non-zero width. For binary scores this is the Clopper-Pearson interval.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from ...errors import require

_RESAMPLES, _AT_ONCE = 4000, 200
_TAIL = _RESAMPLES // 40  # 2.5% of the resamples lie beyond each bound
_CENTRE, _SIDES, _CORNERS = 4, [1, 3, 5, 7], [0, 2, 6, 8]


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval over images. None means a division by zero or too few images."""

    value: float | None
    low: float | None
    high: float | None


class Trials(NamedTuple):
    """Pasted objects. Both arrays are draws×images."""

    hits: np.ndarray
    grounds: np.ndarray  # a number for each background

    def of(self, images: np.ndarray) -> "Trials":
        return Trials(self.hits[:, images], self.grounds[:, images])


def pasted(trials: Trials, minus: Trials | None = None) -> Estimate:
    """Estimates an accuracy, or the difference of two, allowing for the choice of backgrounds as well as objects."""
    parts = [trials] if minus is None else [trials, minus._replace(hits=-minus.hits)]
    hits, grounds = (
        np.vstack(each) for each in zip(*((p.hits - p.hits.mean(), p.grounds) for p in parts), strict=True)
    )
    least = 0 if minus is None else -1
    over_objects = mean(np.sum([part.hits.mean(0) for part in parts], 0), least)
    value, low, high = astuple(over_objects)
    if low is None:
        return over_objects
    # Objects that share a background err together. This is that part of the two-way clustered variance.
    _, grounds = np.unique(grounds.ravel(), return_inverse=True)
    _, pairs = np.unique(grounds * hits.shape[1] + np.arange(hits.size) % hits.shape[1], return_inverse=True)
    by_ground, by_pair = (np.square(np.bincount(each, hits.ravel())).sum() for each in (grounds, pairs))
    count = max(grounds.max() + 1, 2)
    error = math.sqrt(max(by_ground - by_pair, 0) * count / (count - 1)) / trials.hits.size
    reach = require("scipy.special", "analysis").stdtrit(count - 1, 0.975) * error
    return Estimate(
        value, max(value - math.hypot(value - low, reach), least), min(value + math.hypot(high - value, reach), 1)
    )


def mean(scores: np.ndarray, least: float = 0, most: float = 1) -> Estimate:
    """Estimates the mean of scores that lie between `least` and `most`."""
    if len(scores) < 2:
        return Estimate(float(scores[0]) if len(scores) else None, None, None)
    (total, weight), extra = _weighted_sums([scores, np.ones(len(scores))])
    low, high = (np.sort((total + extra * end) / (weight + extra)) for end in (least, most))
    return Estimate(float(scores.mean()), float(low[_TAIL]), float(high[-1 - _TAIL]))


def unbounded_mean(scores: np.ndarray) -> Estimate:
    """Estimates the mean of non-negative scores. The assumed maximum exceeds the largest, more so for few scores."""
    return mean(scores, 0, scores.max(initial=0) * (1 + 5 / max(len(scores), 1)))


def ratio(hits: np.ndarray, reference: np.ndarray) -> Estimate:
    """Estimates the ratio of two accuracies that were measured on the same images."""
    return _least_ratio([hits], reference)


def centre_bias(cells: Sequence[np.ndarray]) -> Estimate:
    """Estimates the centre bias from the per-image hits in each of the nine cells."""
    least = _least_ratio([(cells[side] + cells[corner]) / 2 for side in _SIDES for corner in _CORNERS], cells[_CENTRE])
    return Estimate(*(None if end is None else 1 - end for end in (least.value, least.high, least.low)))


def _least_ratio(candidates: Sequence[np.ndarray], reference: np.ndarray) -> Estimate:
    if not reference.any():
        return Estimate(None, None, None)
    value = float(min(hits.mean() for hits in candidates) / reference.mean())
    if len(reference) < 2:
        return Estimate(value, None, None)
    sums, extra = _weighted_sums([*candidates, reference])
    lows, highs = sums[:-1] / (sums[-1] + extra), (sums[:-1] + extra) / sums[-1]
    # The minimum of several noisy estimates is biased low, so the upper bounds must hold simultaneously. They are
    # widened until only 2.5% of the resamples exceed any of them.
    highest_ranks = highs.argsort(kind="stable").argsort().max(0)
    rank = np.sort(highest_ranks)[-1 - _TAIL]
    return Estimate(value, float(np.sort(lows)[:, _TAIL].min()), float(np.sort(highs)[:, rank].min()))


def _weighted_sums(conditions: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns conditions×resamples sums, paired by shared weights, and the pseudo-observation's weights."""
    # Images with equal scores share one gamma-distributed weight, which is the sum of their exponential weights.
    scores, counts = np.unique(np.array(conditions), axis=1, return_counts=True)
    generator = np.random.default_rng(0)
    extra = generator.standard_exponential(_RESAMPLES)
    weights = (generator.standard_gamma(counts, (_AT_ONCE, len(counts))) for _ in range(_RESAMPLES // _AT_ONCE))
    return np.hstack([scores @ part.T for part in weights]), extra
