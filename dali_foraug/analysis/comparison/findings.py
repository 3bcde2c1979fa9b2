"""Computes the means and changes over the seeds that have finished."""

from typing import NamedTuple

import numpy as np

from ..effects.significance import Comparison
from .arms import Arm
from .classes import ClassChanges, class_changes
from .paired import ALPHA, Mean, change, mean_of
from .results import Result, Results
from .study import Study

ACCURACY = "accuracy on untouched photos (%)"
# Maps a key of `Result.biases` to its table row's label and scale factor.
BIASES = {
    "any background": ("accuracy on any background (%)", 100),
    "background gap": ("background gap (points)", 100),
    "focus": ("focus, Grad-CAM", 1),
    "centre bias": ("centre bias", 1),
    "small size": ("relative accuracy at size 0.25", 1),
}


class Measure(NamedTuple):
    """One row of the table, in the units of its label."""

    values: list[list[float]]  # by arm, then by seed
    means: list[Mean]
    changes: list[Mean]  # each later arm's difference from the baseline
    digits: int


class ClassFindings(NamedTuple):
    arm: Arm
    comparison: Comparison
    changes: ClassChanges


class Findings(NamedTuple):
    seeds: list[int]
    runs: list[list[Result]]  # by arm, then by seed
    measures: dict[str, Measure]
    undefined: list[str]  # labels of the measures that some run lacks
    classes: list[ClassFindings]  # one for each arm after the baseline
    alpha: float  # the significance level for each change


def whole_seeds(study: Study, results: Results) -> list[int]:
    """Returns the seeds that every arm has finished."""
    return [seed for seed in range(study.seeds) if all((arm.name, seed) in results for arm in study.arms)]


def find(study: Study, results: Results) -> Findings:
    """Needs at least two seeds that every arm has finished."""
    seeds, (baseline, *others) = whole_seeds(study, results), study.arms
    runs = [[results[arm.name, seed] for seed in seeds] for arm in study.arms]
    alpha = ALPHA / len(others)  # Bonferroni correction, or a long sweep would find an effect by chance

    def measure(label: str, values: list[list[float]], factor: int, step: float) -> Measure:
        values, step = [[factor * value for value in own] for own in values], factor * step
        means = [mean_of(own, step=step) for own in values]
        changes = [change(values[0], own, step=step, alpha=alpha) for own in values[1:]]
        if label.endswith("(%)"):
            means, changes = [each.within(0, 100) for each in means], [each.within(-100, 100) for each in changes]
        return Measure(values, means, changes, 2 if factor == 1 else 1)

    labels = study.photos.val.labels
    measures = {ACCURACY: measure(ACCURACY, [[run.accuracy for run in own] for own in runs], 100, 1 / len(labels))}
    undefined = []
    for key, (label, factor) in BIASES.items() if study.bias_images else ():
        values = [[value for run in own if (value := run.biases.get(key)) is not None] for own in runs]
        if all(len(own) == len(seeds) for own in values):
            measures[label] = measure(label, values, factor, 1 / study.bias_images)
        else:
            undefined.append(label)

    photos = {study.pack.classes[label]: int(count) for label, count in enumerate(np.bincount(labels)) if count}
    classes = []
    for arm, own in zip(others, runs[1:], strict=True):
        changes = class_changes(runs[0], own, photos, alpha)
        comparison = Comparison(f"{baseline.name}.csv", f"{arm.name}.csv", alpha / 2, changes.effects, [])
        classes.append(ClassFindings(arm, comparison, changes))
    return Findings(seeds, runs, measures, undefined, classes, alpha)
