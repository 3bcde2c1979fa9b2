"""The arms of a comparison: one recipe each. The first arm is the baseline."""

import hashlib
import re
from dataclasses import replace
from typing import Any, NamedTuple

from ...errors import UsageError
from ...recipe import Recipe


class Arm(NamedTuple):
    name: str  # safe to use in a file name
    title: str
    recipe: Recipe


class Sweep(NamedTuple):
    field: str
    values: list[Any]


def with_and_without(recipe: Recipe) -> list[Arm]:
    spared = {name: {**own, "original_prob": 1.0} for name, own in recipe.per_class.items() if own}
    if recipe.original_prob == 1 and all(own.get("original_prob", 1) == 1 for own in recipe.per_class.values()):
        raise UsageError("original_prob=1 never recombines, so both sides would be the same. Drop it, or give --sweep.")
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
            raise UsageError(f"--sweep has {title} twice. Give each value once.")
        arms.append(Arm(name, title, changed))
    return arms
