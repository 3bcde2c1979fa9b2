"""The format of a loader's `state_dict`, and the checks made when a state is loaded."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from .._engine.plan.order import Cursor
from .._engine.plan.sharing import Views
from .._support.checks import count_from_zero, number, positive_integer
from .._support.messages import brief
from ..errors import UsageError
from ..recipe import Recipe
from .recipes import RecipeHistory

STATE_VERSION = 2
# Version 1 has other keys, such as "classes", "views" and "set_recipe", only if the loader used those features.
_ALWAYS_SAVED = {"version", *Cursor._fields, "pack", "split", "training", "seed", "recipe"}
_DAMAGED = "the state's recipes are damaged. Pass what state_dict() returned, unchanged."


@dataclass(frozen=True)
class StateFormat:
    """Writes and reads the states of one loader."""

    identity: Mapping[str, Any]  # the settings that a state must match for its position to be valid
    is_copy_of: Callable[[str, Any], bool]  # whether a saved (name, value) names the packs that ours were copied from
    images: int

    def state_of(self, cursor: Cursor, history: RecipeHistory) -> dict[str, Any]:
        """torch.distributed.checkpoint flattens a state, and loads only the keys that a fresh loader's state has.

        So every state has the same keys, and a part whose own keys vary is one string of JSON.
        """
        now, changes = _entries_for(history.now), None
        if not history.first == history.now == history.coming:
            changes = {"first": _entries_for(history.first), "coming": _entries_for(history.coming)}
        return {
            "version": STATE_VERSION,
            **cursor._asdict(),
            **self.identity,
            "recipe": now["recipe"] | {"per_class": json.dumps(now["recipe"]["per_class"])},
            "views": now["views"] and json.dumps(now["views"]),
            "views_share": now["views_share"],
            "set_recipe": changes and json.dumps(changes),
        }

    def read(self, state: Mapping[str, Any], ours: RecipeHistory, *, strict: bool) -> tuple[Cursor, RecipeHistory]:
        """Validates `state`, and returns the cursor and the recipes to resume with."""
        if isinstance(state, Mapping) and count_from_zero("version", state.get("version", 0)) > STATE_VERSION:
            raise UsageError(f"the state has version {state['version']}, from a newer dali-foraug. Upgrade to load it.")
        if not isinstance(state, Mapping) or not state.keys() >= _ALWAYS_SAVED:
            raise UsageError("this is not a ForAugLoader's state. Pass what its state_dict() returned.")
        if not isinstance(saved_recipe := state["recipe"], Mapping):
            raise UsageError(
                f"the state's recipe is {brief(saved_recipe)}. Pass what state_dict() returned, unchanged."
            )
        self._check_identity(state)
        history = _history_in(state, ours) if strict else ours
        position = number(0, self.images, whole=True)("position", state["position"])
        repeats = positive_integer("repeats", saved_recipe.get("repeats", 1))
        if repeats != (new_repeats := history.now.recipes[0].repeats):
            # An image's repeats are consecutive. An image with any repeat served counts as fully served.
            position = min(-(-position // repeats) * new_repeats, self.images)
        return Cursor(count_from_zero("epoch", state["epoch"]), position), history

    def _check_identity(self, state: Mapping[str, Any]) -> None:
        for name, value in self.identity.items():
            if _plain(state.get(name)) != value and not self.is_copy_of(name, state.get(name)):
                raise UsageError(
                    f"the state was saved with {name}={brief(state.get(name))}, and this loader has {name}={value!r}. "
                    "Build the loader as it was, or start a new epoch with set_epoch."
                )


def _entries_for(views: Views) -> dict[str, Any]:
    recipes = [_plain(asdict(recipe)) for recipe in views.recipes]
    return {"recipe": recipes[0], "views": recipes if views.share else None, "views_share": views.share}


def _views_in(entries: Any) -> Views:
    """Reads the saved recipes. A field that an older release did not save takes its current default."""
    try:
        saved = _parsed(entries.get("views")) or [_plain(entries["recipe"])]
        if unknown := sorted({name for each in saved for name in each} - {each.name for each in fields(Recipe)}):
            raise UsageError(
                f"the state was saved with the recipe's {unknown[0]}, which this release lacks. "
                "Upgrade, or pass strict=False to go on without it."
            )
        recipes = tuple(Recipe(**each | {"per_class": _parsed(each.get("per_class"))}) for each in saved)
        return Views(recipes, _plain(entries.get("views_share")))
    except (AttributeError, IndexError, KeyError, TypeError):
        raise UsageError(_DAMAGED) from None


def _history_in(state: Mapping[str, Any], ours: RecipeHistory) -> RecipeHistory:
    """Reads the saved history. The loader must have the saved loader's initial recipes, or its current ones."""
    first = now = coming = _views_in(state)
    if isinstance(changes := _parsed(state.get("set_recipe")), Mapping):
        first, coming = _views_in(changes.get("first")), _views_in(changes.get("coming"))
    if first != ours.first and now not in (ours.first, ours.now):
        name, saved, own = next(_differences(first, ours.first))
        raise UsageError(
            f"the state was saved with {name}={brief(saved)}, and this loader has "
            f"{name.rpartition(' ')[2]}={brief(own)}. Use that recipe, or pass strict=False to go on with this one."
        )
    return RecipeHistory(ours.first, now, coming)


def _differences(saved: Views, ours: Views) -> Iterator[tuple[str, Any, Any]]:
    counts = [len(each.recipes) if each.share else None for each in (saved, ours)]
    pairs: list[tuple[Any, ...]] = [("views", *counts), ("views_share", saved.share, ours.share)]
    for view, recipes in enumerate(zip(saved.recipes, ours.recipes, strict=False)):
        owner = f"view {view}'s" if saved.share else "the recipe's"
        pairs += [
            (f"{owner} {each.name}", *(getattr(recipe, each.name) for recipe in recipes)) for each in fields(Recipe)
        ]
    return ((name, first, second) for name, first, second in pairs if first != second)


def _parsed(part: Any) -> Any:
    """Reads a part that is saved as a string of JSON. Version 1 saved the part itself."""
    try:
        return json.loads(plain) if isinstance(plain := _plain(part), str) else plain
    except json.JSONDecodeError:
        raise UsageError(_DAMAGED) from None


def _plain(value: Any) -> Any:
    """Round-trips `value` through JSON, since a checkpoint library may have turned numbers into arrays."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else repr(each)))
