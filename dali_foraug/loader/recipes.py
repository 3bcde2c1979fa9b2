"""Tracks a loader's recipes as `set_recipe` changes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch

from .._engine.feed import Feed
from .._engine.feed.steps import PlannersAt
from .._engine.plan.order import Cursor
from .._engine.plan.planner import Planner
from .._engine.plan.sharing import Views
from ..errors import UsageError
from .maker import BatchMaker


@dataclass(frozen=True, eq=False)
class PreparedRecipes:
    """A set of recipes, with the planners and BatchMaker factory built for them."""

    views: Views
    planners: Sequence[Planner]
    maker_on: Callable[..., BatchMaker]  # takes the `device`
    planners_at: PlannersAt | None  # set only if a SizeSchedule varies the size from batch to batch


class SizeSchedule(NamedTuple):
    """Gives each batch a size in place of the recipe's `image_size`."""

    sizes: Sequence[tuple[int, int]]
    choice_at: Callable[[Cursor], int]  # an index into `sizes`. Called on any thread, far ahead of the trainer
    source: str  # the user's option that set the schedule, for error messages


class RecipeHistory(NamedTuple):
    first: Views  # the recipes with which the loader was built
    now: Views
    coming: Views  # the next epoch's recipes


class Recipes:
    """Holds the latest recipes. Recipes that cannot be served are rejected before anything changes."""

    def __init__(self, feed: Feed, maker_for: Callable[..., BatchMaker], check_fits: Callable[[Views], None]) -> None:
        self._first, self._plan_for, self._maker_for = feed.views, feed.plan_for, maker_for
        self._check_fits = check_fits
        self._schedule: SizeSchedule | None = None
        self.latest = self._checked(feed.views, feed.planners)

    def history(self, now: PreparedRecipes | None = None) -> RecipeHistory:
        return RecipeHistory(self._first, (now or self.latest).views, self.latest.views)

    def follow(self, schedule: SizeSchedule) -> None:
        """Sets a size schedule, which later recipes keep. Call before the first batch, on a loader without views."""
        self._schedule = schedule
        self.latest = self._checked(self.latest.views, self.latest.planners)

    def change_to(self, views: Views) -> None:
        if self._schedule and views.recipes[0].output_size != self.latest.views.recipes[0].output_size:
            raise UsageError(
                f"{self._schedule.source} decides this loader's sizes. "
                f"Leave the recipe's image_size at {self.latest.views.recipes[0].image_size}."
            )
        self.latest = self._prepared_for(views)

    def restore(self, history: RecipeHistory) -> PreparedRecipes:
        """Returns the restored epoch's recipes."""
        now = self._prepared_for(history.now)
        self.latest = now if history.coming == history.now else self._prepared_for(history.coming)
        return now

    def _prepared_for(self, views: Views) -> PreparedRecipes:
        """Reuses `latest` if the recipes are unchanged, which keeps the pipeline and its prefetched batches."""
        return self.latest if views == self.latest.views else self._checked(views, self._plan_for(views))

    def _checked(self, views: Views, planners: Sequence[Planner]) -> PreparedRecipes:
        prepared = PreparedRecipes(views, planners, partial(self._maker_for, views), self._planners_at(views, planners))
        prepared.maker_on(device=torch.device("cpu"))
        self._check_fits(views)
        return prepared

    def _planners_at(self, views: Views, planners: Sequence[Planner]) -> PlannersAt | None:
        if not (schedule := self._schedule):
            return None
        (recipe,) = views.recipes
        choices = [self._plan_for(Views((replace(recipe, image_size=size),)), planners) for size in schedule.sizes]
        return lambda cursor: choices[schedule.choice_at(cursor)]
