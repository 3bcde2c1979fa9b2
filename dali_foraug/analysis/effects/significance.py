"""Finds the classes that an augmentation harms or helps, from several runs with it and without."""

import math
import os
from dataclasses import dataclass, replace
from statistics import fmean, variance

from ..._support.messages import first_few
from ...errors import UsageError, require
from .runs import Runs, read_runs

_ROUNDING = 1e-12  # 57% and 0.57 differ in their last bits


@dataclass(frozen=True)
class ClassEffect:
    """One class in one comparison. Accuracies are means over runs, 0 to 1. Untested classes have no p-values."""

    name: str
    without: float
    augmented: float
    difference: float
    runs_without: int
    runs_augmented: int
    test: str  # "welch"; "permutation" where neither side varies; "none" where a side has one run; "paired"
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
    alpha: float
    classes: list[ClassEffect]
    notes: list[str]

    def named(self, verdict: str) -> list[str]:
        """The names of the classes with this verdict."""
        return [effect.name for effect in self.classes if effect.verdict == verdict]


def class_effects(
    without: str | os.PathLike[str], *augmented: str | os.PathLike[str], alpha: float = 0.05
) -> list[Comparison]:
    """Compares each file of runs with `without`. `alpha` is the false discovery rate, per file and direction."""
    if not 0 < alpha < 0.5:
        raise UsageError(f"alpha is {alpha}. Give a false discovery rate between 0 and 0.5, such as 0.05.")
    if not augmented:
        raise UsageError(f"there is nothing to compare {without} with. Give a file of runs with the augmentation.")
    baseline, *settings = read_runs(without, *augmented)
    return [_compare(baseline, setting, alpha) for setting in settings]


def _compare(baseline: Runs, setting: Runs, alpha: float) -> Comparison:
    shared = [name for name in baseline.accuracies if name in setting.accuracies]
    if not shared:
        raise UsageError(
            f"{baseline.path} ({_quoted(list(baseline.accuracies))}) and {setting.path} "
            f"({_quoted(list(setting.accuracies))}) share no class. Name the classes alike in both."
        )
    effects = [_test(name, baseline.accuracies[name], setting.accuracies[name]) for name in shared]
    tested = [effect for effect in effects if effect.test != "none"]
    untested = [effect for effect in effects if effect.test == "none"]
    effects = sorted(judge(tested, alpha) + untested, key=lambda effect: (effect.difference, effect.name))
    return Comparison(str(baseline.path), str(setting.path), alpha, effects, _notes(baseline, setting, effects))


def _test(name: str, without: list[float], augmented: list[float]) -> ClassEffect:
    special = require("scipy.special", "analysis")
    difference = round(fmean(augmented) - fmean(without), 12) + 0.0  # the sum turns -0.0 into 0.0
    if min(len(without), len(augmented)) < 2:
        test, p_harm, p_help = "none", None, None
    elif all(max(side) - min(side) < _ROUNDING for side in (without, augmented)):
        # Welch's t would be infinite, but a few runs on a few images can agree by chance. Use a permutation test: only
        # one way of splitting these runs into two groups is this extreme.
        extreme = 1 / math.comb(len(without) + len(augmented), len(without))
        test, p_harm, p_help = "permutation", extreme if difference < 0 else 1.0, extreme if difference > 0 else 1.0
    else:
        t, freedom = _welch(without, augmented)
        test, p_harm, p_help = "welch", float(special.stdtr(freedom, t)), float(special.stdtr(freedom, -t))
    before, after = round(fmean(without), 12), round(fmean(augmented), 12)
    return ClassEffect(name, before, after, difference, len(without), len(augmented), test, p_harm, p_help)


def _welch(without: list[float], augmented: list[float]) -> tuple[float, float]:
    """Returns Welch's t and its degrees of freedom, made conservative for unequal numbers of runs.

    The smaller group's runs often agree by chance, and Welch's test then underestimates the error. So the standard
    error is at least the pooled standard error, and both groups count as having the smaller number of runs.
    """
    n, m, before, after = len(without), len(augmented), variance(without), variance(augmented)
    a, b = before / n, after / m
    pooled = ((n - 1) * before + (m - 1) * after) / (n + m - 2) * (1 / n + 1 / m)
    t = (fmean(augmented) - fmean(without)) / math.sqrt(max(a + b, pooled))
    return t, (min(n, m) - 1) * (a + b) ** 2 / (a**2 + b**2)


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


def _notes(baseline: Runs, setting: Runs, effects: list[ClassEffect]) -> list[str]:
    groups = {}
    for runs, other in (baseline, setting), (setting, baseline):
        groups[f"Left out, being only in {runs.path}"] = [n for n in runs.accuracies if n not in other.accuracies]
        groups[f"Missing from some runs of {runs.path}"] = [
            name for name, values in runs.accuracies.items() if len(values) < runs.count and name in other.accuracies
        ]
    groups["Not tested, as a test needs two or more runs in each file"] = [e.name for e in effects if e.test == "none"]
    groups["Constant in both files, so given an exact permutation test in place of Welch's"] = [
        effect.name for effect in effects if effect.test == "permutation"
    ]
    return [f"{reason}: {_quoted(sorted(names))}." for reason, names in groups.items() if names]


def _quoted(names: list[str]) -> str:
    return first_few([repr(name) for name in names])
