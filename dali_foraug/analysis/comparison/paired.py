"""Intervals that cover both the choice of photos and the luck of training.

Each source gets an interval of its own, and the two distances from the mean are added in quadrature (Zou and Donner's
MOVER). For the seeds that is Student's. For the photos it is `bias`'s Bayesian bootstrap, here in closed form.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize, special

from ..bias.intervals import Estimate

ALPHA = 0.05
LEAST_SEEDS = 3  # two runs often agree by chance, and say nothing of a third
_LEAST_P = 1e-15

Reach = Callable[[float], float]  # how far the lower bound lies below the mean, for the probability beyond it


def accuracy(hits: np.ndarray, alpha: float = ALPHA) -> Estimate:
    """Estimates an arm's accuracy from its seeds×photos hits."""
    value = float(hits.mean())
    if len(hits) < LEAST_SEEDS:
        return Estimate(value, None, None)
    down, up = (math.hypot(_for_photos(own)(alpha / 2), _for_seeds(own)(alpha / 2)) for own in (hits, ~hits))
    return Estimate(value, max(value - down, 0.0), min(value + up, 1.0))


def change(before: np.ndarray, after: np.ndarray, alpha: float = ALPHA) -> Estimate:
    """Estimates the change between two arms that have the same seeds and photos."""
    value = float(after.mean() - before.mean())
    if len(after) < LEAST_SEEDS:
        return Estimate(value, None, None)
    down, up = _for_gain(before, after)(alpha / 2), _for_gain(after, before)(alpha / 2)
    return Estimate(value, max(value - down, -1.0), min(value + up, 1.0))


def p_of_gain(before: np.ndarray, after: np.ndarray) -> float:
    """The one-sided p-value: the least tail at which the interval of `change` lies above 0."""
    gain, reach = after.mean() - before.mean(), _for_gain(before, after)
    if gain <= reach(0.5):
        return 1.0
    if gain > reach(_LEAST_P):
        return _LEAST_P
    return math.exp(optimize.brentq(lambda log_p: gain - reach(math.exp(log_p)), math.log(_LEAST_P), math.log(0.5)))


def worst(groups: Sequence[np.ndarray]) -> list[Estimate]:
    """Each run's least accuracy over the groups. The least of noisy figures is too low, so upper bounds are wider."""
    runs = []
    for own in zip(*groups, strict=True):
        low = min(hits.mean() - _for_photos(hits[None])(ALPHA / 2) for hits in own)
        high = min(hits.mean() + _for_photos(~hits[None])(ALPHA / 2 / len(groups)) for hits in own)
        runs.append(Estimate(float(min(hits.mean() for hits in own)), float(low), float(high)))
    return runs


def over_seeds(runs: Sequence[Estimate]) -> Estimate:
    """Estimates the mean of a measure that each run gives with its own interval over photos."""
    values, lows, highs = np.array([(run.value, run.low, run.high) for run in runs], float).T
    mean = float(values.mean())
    if len(runs) < LEAST_SEEDS or np.isnan(lows + highs).any():
        return Estimate(mean, None, None)
    luck = _students_reach(values, ALPHA / 2)
    return Estimate(mean, mean - math.hypot(mean - lows.mean(), luck), mean + math.hypot(highs.mean() - mean, luck))


def unpaired_change(before: Estimate, after: Estimate) -> Estimate:
    """Treats the two as independent, which is wider than pairing them."""
    (old, old_low, old_high), (new, new_low, new_high) = (
        np.array([each.value, each.low, each.high], float).tolist() for each in (before, after)
    )
    down, up = math.hypot(new - new_low, old_high - old), math.hypot(new_high - new, old - old_low)
    return (
        Estimate(new - old, None, None)
        if math.isnan(down + up)
        else Estimate(new - old, new - old - down, new - old + up)
    )


def _for_photos(scores: np.ndarray) -> Reach:
    """For seeds×photos scores from 0 to 1."""
    by_photo = scores.mean(0)
    value, count = by_photo.mean(), len(by_photo)
    if not value:
        return lambda tail: 0.0
    # One more photo, with the worst score, keeps a small or faultless sample from seeming certain.
    mean, square = by_photo.sum() / (count + 1), np.square(by_photo).sum() / (count + 1)
    # This beta distribution has the bootstrap's mean and variance. For hits it gives the Clopper-Pearson bound.
    weight = mean * (1 - mean) * (count + 2) / (square - mean**2) - 1
    return lambda tail: float(value - special.betaincinv(mean * weight, (1 - mean) * weight, tail))


def _for_seeds(hits: np.ndarray) -> Reach:
    """Near 100% a few runs are much worse than the rest, so the reach is at least that on the scale of log-odds."""
    by_seed, count = hits.mean(1), hits.shape[1]
    log_odds = special.logit((by_seed * count + 0.5) / (count + 1))
    centre = special.logit((by_seed.mean() * count + 0.5) / (count + 1))
    return lambda tail: max(
        _students_reach(by_seed, tail), special.expit(centre) - special.expit(centre - _students_reach(log_odds, tail))
    )


def _for_gain(before: np.ndarray, after: np.ndarray) -> Reach:
    for_photos = _for_photos((1.0 + after - before) / 2)  # a broken photo scores 0, and a fixed one 1
    old, new, for_old, for_new = before.mean(1), after.mean(1), _for_seeds(~before), _for_seeds(after)
    correlation = np.corrcoef(old, new)[0, 1] if np.ptp(old) and np.ptp(new) else 0.0

    def reach(tail: float) -> float:
        up, down = for_old(tail), for_new(tail)
        luck = max(up**2 + down**2 - 2 * correlation * up * down, _students_reach(new - old, tail) ** 2)
        return math.sqrt((2 * for_photos(tail)) ** 2 + luck)

    return reach


def _students_reach(values: np.ndarray, tail: float) -> float:
    return float(-special.stdtrit(len(values) - 1, tail) * values.std(ddof=1) / math.sqrt(len(values)))
