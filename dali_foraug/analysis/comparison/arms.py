"""The arms of a comparison: one recipe each. The first arm is the baseline."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from ..._support.checks import invalid
from ..._support.options import option
from ...errors import UsageError
from ...recipe import Recipe


class Arm(NamedTuple):
    name: str  # safe to use in a file name
    title: str
    recipe: Recipe


class Sweep(NamedTuple):
    field: str
    values: list[Any]


def checked_sweep(sweep: Any) -> Sweep:
    if isinstance(sweep, Mapping) and len(sweep) == 1:
        ((field, values),) = sweep.items()
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        values = values.tolist() if hasattr(values, "tolist") else list(values) if is_list else []
        if field in (each.name for each in fields(Recipe)) and is_list and len(values) >= 2:
            return Sweep(field, values)
    raise invalid("sweep", sweep, "one field of Recipe with two or more values, such as {'crop_scale': [1, 0.08]}")


def with_and_without(recipe: Recipe) -> list[Arm]:
    spared = {name: {**own, "original_prob": 1.0} for name, own in recipe.per_class.items() if own}
    if recipe.original_prob == 1 and all(own.get("original_prob", 1) == 1 for own in recipe.per_class.values()):
        raise UsageError(
            f"original_prob=1 never recombines, so both sides would be the same. Drop it, or give {option('sweep')}."
        )
    without = replace(recipe, original_prob=1.0, per_class=spared)
    return [Arm("without", "without ForAug", without), Arm("with", "with ForAug", recipe)]


def sweep_arms(sweep: Sweep, recipe: Recipe) -> list[Arm]:
    arms: list[Arm] = []
    for value in sweep.values:
        is_least_area = sweep.field == "crop_scale" and isinstance(value, int | float)
        change: dict[str, Any] = {sweep.field: (value, 1.0) if is_least_area else value}
        changed = replace(recipe, **change)
        title = f"{sweep.field}={value}"
        name = re.sub(r"[^\w=.+-]+", "_", title, flags=re.ASCII).replace("=_", "=").rstrip("_")[:100]
        if isinstance(value, dict):  # sanitising can make two names equal, and a rerun finds runs by name
            name += f"-{hashlib.sha256(title.encode()).hexdigest()[:8]}"
        if any(changed == arm.recipe for arm in arms):
            raise UsageError(f"{option('sweep')} has {title} twice. Give each value once.")
        arms.append(Arm(name, title, changed))
    return arms
