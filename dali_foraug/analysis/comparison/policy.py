"""Decides which of the classes that the last arm harms on val should get the baseline's treatment."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

from ...recipe import Recipe
from .findings import Findings
from .study import Study

_TOLD_APART = 2 / 3  # guessing between two classes gives 1/2


class Policy(NamedTuple):
    per_class: dict[str, Mapping[str, Any]]  # for `Recipe`, or empty if no class is to be spared
    lost_shortcuts: list[str]  # the harmed classes that lose no more than their backgrounds gave them
    unexplained: list[str]  # those for which val has no cut-outs to tell


def policy_for(study: Study, findings: Findings) -> Policy:
    """To spare a class that has only lost its shortcut would bring the shortcut back."""
    first, last, found = study.arms[0].recipe, study.arms[-1].recipe, findings.classes[-1]
    effects = {effect.name: effect for effect in found.changes.effects}
    spared, lost_shortcuts, unexplained = {}, [], []
    for name in sorted(found.comparison.named("harmed")):
        before, after = _treatment(name, first), _treatment(name, last)
        differing = {field: value for field, value in before.items() if value != after[field]}
        twin = found.changes.twins.get(name)
        # Twins that the objects cannot tell apart need their backgrounds, which are then no shortcut.
        needs_background = twin and fmean(effects[each].augmented for each in (name, twin)) < _TOLD_APART
        if "original_prob" in differing and not needs_background:
            if not all(name in run.shortcuts for run in findings.runs[0]):
                unexplained.append(name)
                continue
            if -effects[name].difference <= fmean(run.shortcuts[name] for run in findings.runs[0]):
                lost_shortcuts.append(name)
                continue
        if differing:
            spared[name] = {**last.per_class.get(name, {}), **differing}
    return Policy({**last.per_class, **spared} if spared else {}, lost_shortcuts, unexplained)


def _treatment(name: str, recipe: Recipe) -> dict[str, Any]:
    return {"original_prob": recipe.original_prob, "crop_scale": recipe.crop_scale, **recipe.per_class.get(name, {})}
