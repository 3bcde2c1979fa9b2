"""Finds the classes that an augmentation harms or helps, from several runs with it and without."""

import os
from dataclasses import dataclass, replace

import numpy as np

from ..._support.options import option
from ...errors import UsageError, require
from .runs import Runs, read_runs

_ROUNDING = 1e-12  # 57% and 0.57 differ in their last bits
_LEAST_STEP = 1e-6  # closer accuracies are one number, in float32 and in float64


@dataclass(frozen=True)
class ClassEffect:
    """One class in one comparison. Accuracies are means over runs, 0 to 1. Untested classes have no p-values.

    Welch's p-values are None where neither side varies. Beside them, the adjusted ones are of `cautious_p_values`.
    """

    name: str
    without: float
    augmented: float
    difference: float
    runs_without: int
    runs_augmented: int
    test: str  # "welch"; "none" where a side has one run; "paired"
    p_harm: float | None
    p_help: float | None
    adjusted_harm: float | None = None
    adjusted_help: float | None = None
    verdict: str = "untested"  # or "harmed", "helped", "unclear"


@dataclass(frozen=True)
class Comparison:
    """One file against the baseline. `classes` runs from the greatest loss to the greatest gain."""

    baseline: str
    file: str
    alpha: float  # the false discovery rate in each direction
    classes: list[ClassEffect]
    notes: list[str]

    def named(self, verdict: str) -> list[str]:
        """The names of the classes with this verdict."""
        return [effect.name for effect in self.classes if effect.verdict == verdict]


def class_effects(
    without: str | os.PathLike[str], *augmented: str | os.PathLike[str], alpha: float = 0.05
) -> list[Comparison]:
    """Compares each file of runs with `without`.

    If nothing has an effect, the chance that any class is called harmed or helped, in any file, is at most `alpha`.
    """
    if not 0 < alpha < 0.5:
        raise UsageError(f"{option('alpha')} is {alpha}. Give a false discovery rate between 0 and 0.5, such as 0.05.")
    if not augmented:
        raise UsageError(f"there is nothing to compare {without} with. Give a file of runs with the augmentation.")
    baseline, *settings = read_runs(without, *augmented)
    return [_compare(baseline, setting, alpha / 2 / len(settings)) for setting in settings]


def _compare(baseline: Runs, setting: Runs, alpha: float) -> Comparison:
    names = list(baseline.accuracies)
    without, augmented = (np.array([runs.accuracies[name] for name in names]) for runs in (baseline, setting))
    counts = without.shape[1], augmented.shape[1]
    means = np.stack([without.mean(1), augmented.mean(1), augmented.mean(1) - without.mean(1)], 1)
    effects = [
        ClassEffect(name, before, after, difference, *counts, "none", None, None)
        for name, (before, after, difference) in zip(names, (means.round(12) + 0.0).tolist(), strict=True)  # no -0.0
    ]
    notes = []
    if min(counts) < 2:
        notes.append("Not tested, as a test needs two or more runs in each file.")
    else:
        cautious = zip(effects, *cautious_p_values(without, augmented).tolist(), strict=True)
        judged = judge([replace(effect, p_harm=harm, p_help=gain) for effect, harm, gain in cautious], alpha)
        effects = list(map(_with_welchs_p_values, judged, without, augmented))
    effects.sort(key=lambda effect: (effect.difference, effect.name))
    return Comparison(str(baseline.path), str(setting.path), alpha, effects, notes)


def _with_welchs_p_values(effect: ClassEffect, without: np.ndarray, augmented: np.ndarray) -> ClassEffect:
    n, m = len(without), len(augmented)
    a, b = without.var(ddof=1) / n, augmented.var(ddof=1) / m
    if (error := np.sqrt(a + b)) < _ROUNDING:
        return replace(effect, test="welch", p_harm=None, p_help=None)
    harm, gain = _tails(effect.difference / error, (a + b) ** 2 / (a**2 / (n - 1) + b**2 / (m - 1))).tolist()
    return replace(effect, test="welch", p_harm=harm, p_help=gain)


def cautious_p_values(without: np.ndarray, augmented: np.ndarray) -> np.ndarray:
    """Returns the p-values of harm and of help, for accuracies with the runs on the last axis.

    Welch's are too small far out in the tail, where a search of many classes looks. So this takes Hsu's degrees of
    freedom, which hold for any two spreads. And since an accuracy moves in steps of one image, runs agree by chance.
    So each variance gains that of a coin toss over the smallest step that the class shows.
    """
    n, m = without.shape[-1], augmented.shape[-1]
    steps = np.diff(np.sort(np.concatenate([without, augmented], -1)))
    toss = np.where(steps > _LEAST_STEP, steps, 1).min(-1) ** 2 / 4
    error = np.sqrt((without.var(-1, ddof=1) + toss) / n + (augmented.var(-1, ddof=1) + toss) / m)
    return _tails((augmented.mean(-1) - without.mean(-1)) / error, min(n, m) - 1)


def _tails(t: np.ndarray, freedom: float) -> np.ndarray:
    return np.asarray(require("scipy.special", "analysis").stdtr(freedom, [t, -t]))


def judge(effects: list[ClassEffect], alpha: float) -> list[ClassEffect]:
    """Adds the verdicts, at this false discovery rate in each direction."""
    if not effects:
        return []
    adjust = require("scipy.stats", "analysis").false_discovery_control
    harms = adjust([effect.p_harm for effect in effects], method="bh").reshape(-1).tolist()
    helps = adjust([effect.p_help for effect in effects], method="bh").reshape(-1).tolist()
    limit = alpha + _ROUNDING
    return [
        replace(
            effect,
            adjusted_harm=harm,
            adjusted_help=gain,
            verdict="harmed" if harm <= limit else "helped" if gain <= limit else "unclear",
        )
        for effect, harm, gain in zip(effects, harms, helps, strict=True)
    ]
