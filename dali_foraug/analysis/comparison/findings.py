"""Computes the means and changes over the seeds that have finished."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..bias.intervals import Estimate
from ..effects.significance import Comparison
from . import paired
from .arms import Arm
from .classes import ClassChanges, class_changes
from .groups import Groups
from .results import Result, Results
from .study import Study

# Maps a key of `Result.biases` to its table row's label and scale factor.
BIASES = {
    "any background": ("accuracy on any background (%)", 100),
    "other classes": ("accuracy on other classes' backgrounds (%)", 100),
    "shortcut": ("shortcut: the loss on those (points)", 100),
    "background gap": ("background gap (points)", 100),
    "focus": ("focus, Grad-CAM", 1),
    "centre bias": ("centre bias", 1),
    "small size": ("relative accuracy at size 0.25", 1),
}


class Measure(NamedTuple):
    """One row of a table. Its numbers times `scale` are in the units of its label."""

    label: str
    values: list[list[float]]  # by arm, then by seed
    means: list[Estimate]
    changes: list[Estimate]  # each later arm's difference from the baseline
    scale: int = 100


class ClassFindings(NamedTuple):
    arm: Arm
    comparison: Comparison
    changes: ClassChanges


class Findings(NamedTuple):
    seeds: list[int]
    runs: list[list[Result]]  # by arm, then by seed
    knows_photos: bool  # whether every run says which photo got which answer
    answers: dict[str, np.ndarray]  # by split: arms×seeds×photos
    accuracy: dict[str, Measure]  # by split
    biases: dict[str, Measure]  # by the keys of BIASES
    groups: dict[str, list[Measure]]  # by split: each class in each group, and last the worst of those
    classes: list[ClassFindings]  # on val, one for each arm after the baseline
    alpha: float  # the significance level for each change in `accuracy`, and for an arm's classes together

    @property
    def measures(self) -> list[Measure]:
        return [*self.accuracy.values(), *self.biases.values()]


def whole_seeds(study: Study, results: Results) -> list[int]:
    """Returns the seeds that every arm has finished."""
    return [seed for seed in range(study.seeds) if all((arm.name, seed) in results for arm in study.arms)]


def find(study: Study, results: Results, groups: Groups) -> Findings:
    """Needs a seed that every arm has finished."""
    seeds, (baseline, *others) = whole_seeds(study, results), study.arms
    runs = [[results[arm.name, seed] for seed in seeds] for arm in study.arms]
    every_run, val_labels = [run for own in runs for run in own], study.photos.val.labels
    answers = {
        split: np.array([[run.answers[split] for run in own] for own in runs])
        for split in study.photos.scored
        if all(split in run.answers for run in every_run)
    }
    if not (knows_photos := all(run.knows_photos for run in every_run)):
        answers["val"], groups = _least_alike(answers["val"], val_labels), {}
    hits = {split: own == study.photos.scored[split].labels for split, own in answers.items()}
    # Each later arm is judged on each split and on its classes. These share the 5%, or one would be clear by chance.
    alpha = paired.ALPHA / len(others) / (len(hits) + 1)
    accuracy = {split: _accuracy(f"accuracy on {split} (%)", own, alpha) for split, own in hits.items()}
    biases = {
        key: _over_seeds(label, [[run.biases[key] for run in own] for own in runs], scale)
        for key, (label, scale) in BIASES.items()
        if all(key in run.biases for run in every_run)
    }
    by_group = {split: _by_group(split, hits[split], cells) for split, cells in groups.items()}

    classes = []
    for arm, own in zip(others, answers["val"][1:], strict=True):
        changes = class_changes(answers["val"][0], own, val_labels, study.pack.classes, alpha)
        comparison = Comparison(f"{baseline.name}.csv", f"{arm.name}.csv", alpha / 2, changes.effects, [])
        classes.append(ClassFindings(arm, comparison, changes))
    return Findings(seeds, runs, knows_photos, answers, accuracy, biases, by_group, classes, alpha)


def _least_alike(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Reorders each class's answers as gives the widest intervals: an arm's seeds agree, and the arms differ."""
    is_last = answers == labels
    is_last[0] ^= True
    # A split's rows are in the order of their labels.
    return np.take_along_axis(answers, np.argsort(2 * labels + is_last, kind="stable"), -1)


def _accuracy(label: str, hits: np.ndarray, alpha: float = paired.ALPHA) -> Measure:
    changes = [paired.change(hits[0], own, alpha) for own in hits[1:]]
    return Measure(label, hits.mean(2).tolist(), list(map(paired.accuracy, hits)), changes)


def _over_seeds(label: str, runs: Sequence[Sequence[Estimate]], scale: int) -> Measure:
    means = list(map(paired.over_seeds, runs))
    if label.endswith("(%)"):
        means = [Estimate(each.value, each.low and max(each.low, 0), each.high and min(each.high, 1)) for each in means]
    values = [[run.value or 0.0 for run in own] for own in runs]
    return Measure(label, values, means, [paired.unpaired_change(means[0], each) for each in means[1:]], scale)


def _by_group(split: str, hits: np.ndarray, cells: dict[tuple[str, str], list[int]]) -> list[Measure]:
    rows = [_accuracy(f"{split}: {name}, {group} ({len(at):,})", hits[..., at]) for (name, group), at in cells.items()]
    worst = [paired.worst([own[:, at] for at in cells.values()]) for own in hits]
    return [*rows, _over_seeds(f"{split}: each run's worst (%)", worst, 100)]
