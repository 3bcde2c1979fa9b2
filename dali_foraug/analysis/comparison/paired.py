"""Statistics over seeds. Runs with the same seed are correlated, so the tests use paired differences."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from ...errors import require

ALPHA = 0.05


class Mean(NamedTuple):
    """A mean over seeds, with its Student's t interval and the one-sided p-values for below 0 and above 0."""

    value: float
    low: float
    high: float
    p_below: float
    p_above: float

    def within(self, least: float, most: float) -> "Mean":
        """Clips the interval to the range of possible values."""
        return self._replace(low=max(self.low, least), high=min(self.high, most))


def mean_of(values: Sequence[float], *, step: float = 0.0, alpha: float = ALPHA) -> Mean:
    """Estimates the mean over seeds. `step` is the amount by which one photo changes a value.

    With few photos, all seeds often give the same value by chance, which would give an interval of zero width. The
    standard deviation is therefore at least half a step.
    """
    student = require("scipy.stats", "analysis").t(len(values) - 1)
    mean = round(fmean(values), 12) + 0.0
    error = max(stdev(values), step / 2, 1e-15) / math.sqrt(len(values))
    reach = float(student.isf(alpha / 2)) * error
    return Mean(mean, mean - reach, mean + reach, float(student.cdf(mean / error)), float(student.sf(mean / error)))


def change(before: Sequence[float], after: Sequence[float], *, step: float = 0.0, alpha: float = ALPHA) -> Mean:
    return mean_of([new - old for old, new in zip(before, after, strict=True)], step=step, alpha=alpha)
