"""Which recipes a loader serves when, as `set_recipe` changes them."""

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
    """All that depends on the recipes."""

    views: Views
    planners: Sequence[Planner]
    maker_on: Callable[..., BatchMaker]  # takes the `device`
    planners_at: PlannersAt | None  # where the batches have sizes of their own


class SizeSchedule(NamedTuple):
    """Gives each batch a size in place of the recipe's `image_size`."""

    sizes: Sequence[tuple[int, int]]
    choice_at: Callable[[Cursor], int]  # a place in `sizes`. Any thread may call it, and far ahead of the trainer
    source: str  # in the user's words


class RecipeHistory(NamedTuple):
    first: Views  # with which the loader was built
    now: Views
    coming: Views  # in the next epoch


class Recipes:
    """The latest recipes. Those that the pack or the outputs cannot serve are refused at once, and change nothing."""

    def __init__(self, feed: Feed, maker_for: Callable[..., BatchMaker]) -> None:
        self._first, self._plan_for, self._maker_for = feed.views, feed.plan_for, maker_for
        self._schedule: SizeSchedule | None = None
        self.latest = self._checked(feed.views, feed.planners)

    def history(self, now: PreparedRecipes | None = None) -> RecipeHistory:
        return RecipeHistory(self._first, (now or self.latest).views, self.latest.views)

    def follow(self, schedule: SizeSchedule) -> None:
        """For a loader without views, before its first batch. The schedule holds for later recipes too."""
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
        """The same one for the same recipes, which keeps the pipeline and its prefetched batches."""
        return self.latest if views == self.latest.views else self._checked(views, self._plan_for(views))

    def _checked(self, views: Views, planners: Sequence[Planner]) -> PreparedRecipes:
        prepared = PreparedRecipes(views, planners, partial(self._maker_for, views), self._planners_at(views, planners))
        prepared.maker_on(device=torch.device("cpu"))
        return prepared

    def _planners_at(self, views: Views, planners: Sequence[Planner]) -> PlannersAt | None:
        if not (schedule := self._schedule):
            return None
        (recipe,) = views.recipes
        choices = [self._plan_for(Views((replace(recipe, image_size=size),)), planners) for size in schedule.sizes]
        return lambda cursor: choices[schedule.choice_at(cursor)]
