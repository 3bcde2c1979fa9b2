"""Decides which of the classes that the last arm harms on val should get the baseline's treatment."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ...recipe import Recipe
from ..bias.intervals import Estimate
from .findings import Findings
from .paired import accuracy
from .study import Study

_TOLD_APART = 0.75  # the accuracy within a pair of classes. Guessing gives 0.5


class Policy(NamedTuple):
    per_class: dict[str, Mapping[str, Any]]  # for `Recipe`, or empty if no class is to be spared
    lost_shortcuts: list[str]  # the harmed classes that lose no more than their backgrounds gave them
    unexplained: list[str]  # those of which too few cut-outs were measured to tell
    twins: list[str]  # the spared classes that only their backgrounds tell apart


def policy_for(study: Study, findings: Findings) -> Policy:
    """To spare a class that has only lost its shortcut would bring the shortcut back."""
    first, last, found = study.arms[0].recipe, study.arms[-1].recipe, findings.classes[-1]
    effects = {effect.name: effect for effect in found.changes.effects}
    spared, lost_shortcuts, unexplained, twins = {}, [], [], []
    for name in sorted(found.comparison.named("harmed")):
        before, after = _treatment(name, first), _treatment(name, last)
        differing = {field: value for field, value in before.items() if value != after[field]}
        if "original_prob" in differing:
            shortcuts = [run.shortcuts.get(name, Estimate(None, None, None)) for run in findings.runs[0]]
            loss = -effects[name].difference
            if (twin := found.changes.twins.get(name)) and not _tells_apart(study, findings, name, twin):
                twins.append(name)
            elif loss <= fmean(each.value or 0 for each in shortcuts):
                lost_shortcuts.append(name)
                continue
            elif loss <= fmean(1 if each.high is None else each.high for each in shortcuts):
                unexplained.append(name)
                continue
        if differing:
            spared[name] = {**last.per_class.get(name, {}), **differing}
    return Policy({**last.per_class, **spared} if spared else {}, lost_shortcuts, unexplained, twins)


def _tells_apart(study: Study, findings: Findings, *pair: str) -> bool:
    """Whether the last arm does far better than guessing between the two classes, or clearly better."""
    labels, answers = study.photos.val.labels, findings.answers["val"][-1]
    both = list(map(study.pack.classes.index, pair))
    is_confused = (np.isin(answers, both) & (answers != labels))[:, np.isin(labels, both)]
    within = accuracy(~is_confused)
    return (within.value or 0) >= _TOLD_APART or (within.low or 0) > 0.5


def _treatment(name: str, recipe: Recipe) -> dict[str, Any]:
    return {"original_prob": recipe.original_prob, "crop_scale": recipe.crop_scale, **recipe.per_class.get(name, {})}
