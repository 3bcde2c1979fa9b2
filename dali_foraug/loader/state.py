"""The state that saves a loader's position, and the checks that it passes when it is loaded."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ..checks import count_from_zero, number, positive_integer
from ..errors import UsageError
from ..plan.order import Cursor
from ..recipe import Recipe

STATE_VERSION = 1
# A state has "classes", "subset" and "weights" only where the loader selects by them.
_ALWAYS_SAVED = {"version", *Cursor._fields, "pack", "split", "training", "seed", "recipe"}


@dataclass(frozen=True)
class StateFormat:
    """Writes and reads the states of one loader."""

    identity: Mapping[str, Any]  # what a state must share with the loader for its position to mean the same
    source_packs: Sequence[str]  # the fingerprints of the packs that this one is a copy of, with the same rows
    recipe: Recipe
    images: int

    def state_of(self, cursor: Cursor) -> dict[str, Any]:
        given = {name: value for name, value in self.identity.items() if value is not None}
        return {"version": STATE_VERSION, **cursor._asdict(), **given, "recipe": _plain(asdict(self.recipe))}

    def cursor_from(self, state: Mapping[str, Any], *, strict: bool) -> Cursor:
        if isinstance(state, Mapping) and count_from_zero("version", state.get("version", 0)) > STATE_VERSION:
            raise UsageError(f"the state has version {state['version']}, from a newer dali-foraug. Upgrade to load it.")
        if not isinstance(state, Mapping) or not state.keys() >= _ALWAYS_SAVED:
            raise UsageError("this is not a ForAugLoader's state. Pass what its state_dict() returned.")
        if not isinstance(saved_recipe := state["recipe"], Mapping):
            raise UsageError(f"the state's recipe is {saved_recipe!r}. Pass what state_dict() returned, unchanged.")
        self._check_identity(state)
        if strict:
            self._check_recipe(saved_recipe)
        position = number(0, self.images, whole=True)("position", state["position"])
        repeats = positive_integer("repeats", saved_recipe.get("repeats", 1))
        if repeats != self.recipe.repeats:
            # An image's repeats are consecutive. One that has been served at all counts as served.
            position = min(-(-position // repeats) * self.recipe.repeats, self.images)
        return Cursor(count_from_zero("epoch", state["epoch"]), position)

    def _check_identity(self, state: Mapping[str, Any]) -> None:
        for name, value in self.identity.items():
            if _plain(state.get(name)) not in [value, *(self.source_packs if name == "pack" else ())]:
                raise UsageError(
                    f"the state was saved with {name}={state.get(name)!r}, and this loader has {name}={value!r}. "
                    "Build the loader as it was, or start a new epoch with set_epoch."
                )

    def _check_recipe(self, saved: Mapping[str, Any]) -> None:
        ours = asdict(self.recipe)
        # A field that an older release did not save had today's default.
        completed = asdict(Recipe(**{name: value for name, value in saved.items() if name in ours}))
        for name, value in {**saved, **completed}.items():
            if _plain(value) != _plain(ours.get(name)):
                raise UsageError(
                    f"the state was saved with the recipe's {name}={value!r}, and this loader has "
                    f"{name}={ours.get(name)!r}. Use that recipe, or pass strict=False to go on with this one."
                )


def _plain(value: Any) -> Any:
    """As JSON would give it back. A checkpoint library may have turned numbers into arrays."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else repr(each)))
