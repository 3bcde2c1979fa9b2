"""Which classes an arm harms or helps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..bias.intervals import Estimate
from ..effects.significance import ClassEffect, judge
from .paired import LEAST_SEEDS, change, p_of_gain

_LEAST_PART_OF_A_LOSS = 0.25


class ClassChanges(NamedTuple):
    effects: list[ClassEffect]  # the greatest loss first
    intervals: dict[str, Estimate]
    twins: dict[str, str]  # maps each class of a confused pair to the other
    harmed_as_twins: set[str]  # the classes that are harmed only as part of such a pair


def places_by_label(labels: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    return dict(zip(present.tolist(), np.split(order, starts[1:]), strict=True))


def class_changes(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, classes: Sequence[str], alpha: float
) -> ClassChanges:
    """Tests each class's change in accuracy, given two arms' seeds×photos answers.

    A model that confuses two classes favours one in some seeds and the other in the rest. Each class's loss is then too
    noisy to be significant, but their sum is not, so such pairs ("twins") are also tested together.
    """
    places = {classes[label]: own for label, own in places_by_label(labels).items()}
    pairs = [(classes[one], classes[other]) for one, other in _most_confused(np.vstack([before, after]), labels)]
    groups: list[tuple[str, ...]] = [*((name,) for name in places), *pairs]
    effects, intervals, seeds = [], {}, len(before)
    for group in groups:
        columns = np.concatenate([places[name] for name in group])
        old, new = (answers[:, columns] == labels[columns] for answers in (before, after))
        intervals[group] = change(old, new)
        figures = float(old.mean()), float(new.mean()), round(float(new.mean() - old.mean()), 12) + 0.0, seeds, seeds
        test = ("paired", p_of_gain(new, old), p_of_gain(old, new)) if seeds >= LEAST_SEEDS else ("none", None, None)
        effects.append(ClassEffect(group[0], *figures, *test))
    # Each direction gets half of `alpha`, so that identical arms flag any class with probability at most `alpha`.
    judged = dict(zip(groups, judge(effects, alpha / 2) if seeds >= LEAST_SEEDS else effects, strict=True))
    alone, twins, harmed_as_twins = {name: judged[name,] for name in places}, {}, set()
    for pair in pairs:
        for name, other in pair, pair[::-1]:
            twins[name] = other
            bears_a_part = alone[name].difference <= _LEAST_PART_OF_A_LOSS * 2 * judged[pair].difference
            if judged[pair].verdict == "harmed" != alone[name].verdict and bears_a_part:
                alone[name] = replace(alone[name], verdict="harmed", test="paired, with its twin")
                harmed_as_twins.add(name)
    ordered = sorted(alone.values(), key=lambda effect: (effect.difference, effect.name))
    return ClassChanges(ordered, {name: intervals[name,] for name in places}, twins, harmed_as_twins)


def _most_confused(answers: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """Finds pairs of classes that are each other's commonest mistake. Both arms count, so neither is favoured."""
    nearest = {}
    for label, places in places_by_label(labels).items():
        own = answers[:, places]
        mistakes, counts = np.unique(own[own != label], return_counts=True)
        if len(mistakes):
            nearest[label] = int(mistakes[counts.argmax()])
    return [(label, other) for label, other in nearest.items() if label < other and nearest.get(other) == label]
