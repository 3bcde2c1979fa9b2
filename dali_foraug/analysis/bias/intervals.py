"""95% intervals from a score per image.

Each end is a quantile of the figure under random (Dirichlet) weights on the images and on one more, made-up image
that is as bad for that end as an image can be. So a sample without a single miss does not pass for certainty. For
hits and misses this is Clopper and Pearson's interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_RESAMPLES, _AT_ONCE = 4000, 200
_TAIL = _RESAMPLES // 40  # 2.5% of them lie beyond each end
_CENTRE, _SIDES, _CORNERS = 4, [1, 3, 5, 7], [0, 2, 6, 8]


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval over images. None stands for a division by zero, or for too few images."""

    value: float | None
    low: float | None
    high: float | None


def mean(scores: np.ndarray, least: float = 0, most: float = 1) -> Estimate:
    """Of scores that lie between `least` and `most`."""
    if len(scores) < 2:
        return Estimate(float(scores[0]) if len(scores) else None, None, None)
    (total, weight), extra = _weighted_sums([scores, np.ones(len(scores))])
    low, high = (np.sort((total + extra * end) / (weight + extra)) for end in (least, most))
    return Estimate(float(scores.mean()), float(low[_TAIL]), float(high[-1 - _TAIL]))


def unbounded_mean(scores: np.ndarray) -> Estimate:
    """Of scores from 0 up. The fewer there are, the further the largest is stretched to stand for unseen ones."""
    return mean(scores, 0, scores.max(initial=0) * (1 + 5 / max(len(scores), 1)))


def ratio(hits: np.ndarray, reference: np.ndarray) -> Estimate:
    """One accuracy over another, on the same images."""
    return _least_ratio([hits], reference)


def centre_bias(cells: Sequence[np.ndarray]) -> Estimate:
    """From the hits in each of the nine cells."""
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
    # The least of several noisy figures is low by chance, so the upper ends must hold for all candidates at once:
    # they move out until only the tail's share of the resamples passes any of them.
    highest_ranks = highs.argsort(kind="stable").argsort().max(0)
    rank = np.sort(highest_ranks)[-1 - _TAIL]
    return Estimate(value, float(np.sort(lows)[:, _TAIL].min()), float(np.sort(highs)[:, rank].min()))


def _weighted_sums(conditions: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Conditions×resamples sums, which are paired by sharing their weights; and the made-up image's weights."""
    # Images with the same scores take one weight between them, as a sum of exponentials is a gamma variate.
    scores, counts = np.unique(np.array(conditions), axis=1, return_counts=True)
    generator = np.random.default_rng(0)
    extra = generator.standard_exponential(_RESAMPLES)
    weights = (generator.standard_gamma(counts, (_AT_ONCE, len(counts))) for _ in range(_RESAMPLES // _AT_ONCE))
    return np.hstack([scores @ part.T for part in weights]), extra
