"""Where a loader stands, and the state that saves it."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..errors import UsageError
from ..plan.order import Cursor
from ..recipe import Recipe, number

STATE_VERSION = 1
# A state has "classes", "subset" and "weights" only where the loader selects by them.
_ALWAYS_SAVED = {"version", *Cursor._fields, "pack", "split", "training", "seed", "recipe"}

_count = number(0, math.inf, whole=True)


class Progress:
    def __init__(self) -> None:
        self.cursor = Cursor(0, 0)
        self._restored: Cursor | None = None
        self._iteration: object = None

    def set_epoch(self, epoch: int) -> None:
        if (epoch := _count("epoch", epoch)) != self.cursor.epoch:
            self.cursor, self._iteration = self._start_of(epoch), None

    def restore(self, cursor: Cursor) -> None:
        self.cursor, self._restored, self._iteration = cursor, cursor, None

    def begin(self, iteration: object) -> Cursor:
        self.cursor, self._restored, self._iteration = self._start_of(self.cursor.epoch), None, iteration
        return self.cursor

    def advance(self, iteration: object, cursor: Cursor) -> None:
        """An iteration that a later one, a new epoch or a restored state has overtaken no longer counts."""
        if iteration is self._iteration:
            self.cursor = cursor

    def _start_of(self, epoch: int) -> Cursor:
        return self._restored if self._restored and self._restored.epoch == epoch else Cursor(epoch, 0)


def state_of(cursor: Cursor, identity: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    given = {name: value for name, value in identity.items() if value is not None}
    plain_recipe = json.loads(json.dumps(asdict(recipe)))
    return {"version": STATE_VERSION, **cursor._asdict(), **given, "recipe": plain_recipe}


def cursor_from(state: Mapping[str, Any], identity: Mapping[str, Any], recipe: Recipe | None, images: int) -> Cursor:
    """With no `recipe`, the state's may be any."""
    if isinstance(state, Mapping) and _count("version", state.get("version", 0)) > STATE_VERSION:
        raise UsageError(f"the state has version {state['version']}, from a newer dali-foraug. Upgrade to load it.")
    if not isinstance(state, Mapping) or not state.keys() >= _ALWAYS_SAVED:
        raise UsageError("this is not a ForAugLoader's state. Pass what its state_dict() returned.")
    for name, value in identity.items():
        if state.get(name) != value:
            raise UsageError(
                f"the state was saved with {name}={state.get(name)!r}, and this loader has {name}={value!r}. "
                "Build the loader as it was, or start a new epoch with set_epoch."
            )
    if recipe:
        ours = asdict(recipe)
        saved = asdict(Recipe(**{name: value for name, value in state["recipe"].items() if name in ours}))
        for name, value in {**state["recipe"], **saved}.items():
            if value != ours.get(name):
                raise UsageError(
                    f"the state was saved with the recipe's {name}={value!r}, and this loader has "
                    f"{name}={ours.get(name)!r}. Use that recipe, or pass strict=False to go on with this one."
                )
    return Cursor(_count("epoch", state["epoch"]), number(0, images - 1, whole=True)("position", state["position"]))
