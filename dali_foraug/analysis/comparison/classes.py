"""Which classes an arm harms or helps."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from ..effects.significance import ClassEffect, judge
from .paired import Mean, change
from .results import Result

_LEAST_PART_OF_A_LOSS = 0.25


class ClassChanges(NamedTuple):
    effects: list[ClassEffect]  # the greatest loss first
    intervals: dict[str, Mean]
    twins: dict[str, str]  # maps a class that is harmed only as part of a confused pair to the other class


def class_changes(
    before: Sequence[Result], after: Sequence[Result], photos: Mapping[str, int], alpha: float
) -> ClassChanges:
    """Tests each class's change in accuracy, given each seed's runs and each class's number of photos.

    A model that confuses two classes favours one in some seeds and the other in the rest. Each class's loss is then too
    noisy to be significant, but their sum is not, so such pairs ("twins") are also tested together.
    """
    groups: list[tuple[str, ...]] = [*((name,) for name in photos), *_most_confused([*before, *after], photos)]
    effects, intervals = [], {}
    for group in groups:
        old, new = ([fmean(run.classes[name] for name in group) for run in runs] for runs in (before, after))
        intervals[group] = mean = change(old, new, step=1 / (len(group) * min(photos[name] for name in group)))
        figures = fmean(old), fmean(new), mean.value, len(old), len(new)
        effects.append(ClassEffect(group[0], *figures, "paired", mean.p_below, mean.p_above))
    # Each direction gets half of `alpha`, so that identical arms flag any class with probability at most `alpha`.
    judged = dict(zip(groups, judge(effects, alpha / 2), strict=True))
    alone, twins = {name: judged[name,] for name in photos}, {}
    for pair in groups[len(photos) :]:
        for name, other in pair, pair[::-1]:
            bears_a_part = alone[name].difference <= _LEAST_PART_OF_A_LOSS * 2 * judged[pair].difference
            if judged[pair].verdict == "harmed" != alone[name].verdict and bears_a_part:
                alone[name], twins[name] = replace(alone[name], verdict="harmed", test="paired, with its twin"), other
    ordered = sorted(alone.values(), key=lambda effect: (effect.difference, effect.name))
    return ClassChanges(ordered, {name: intervals[name,].within(-1, 1) for name in photos}, twins)


def _most_confused(runs: Sequence[Result], photos: Mapping[str, int]) -> list[tuple[str, str]]:
    """Finds pairs of classes that are each other's commonest mistake. Both arms count, so neither is favoured."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for run in runs:
        for name, answers in run.mistakes.items():
            counts[name].update(answers)
    nearest = {name: own.most_common(1)[0][0] for name, own in counts.items() if own and name in photos}
    return [(name, other) for name, other in nearest.items() if name < other and nearest.get(other) == name]
