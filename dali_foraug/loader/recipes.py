"""Which recipes a loader serves when, as `set_recipe` changes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from ..feed import Feed
from ..plan.order import Cursor
from ..plan.planner import Planner
from ..plan.sharing import Views
from .batches import BatchMaker


@dataclass(frozen=True, eq=False)
class Setup:
    """All that depends on the recipes."""

    views: Views
    planners: Sequence[Planner]
    maker_on: Callable[..., BatchMaker]  # takes the `device`


class History(NamedTuple):
    first: Views  # with which the loader was built
    now: Views
    coming: Views  # in the next epoch


class Recipes:
    """An epoch that has begun keeps its recipes to its end, and any other gets the latest.

    Recipes that the pack or the outputs cannot serve are refused when they are given, and change nothing.
    """

    def __init__(self, feed: Feed, maker_for: Callable[..., BatchMaker]) -> None:
        self._first, self._plan_for, self._maker_for = feed.views, feed.plan_for, maker_for
        self.latest = self._checked(feed.views, feed.planners)
        self.begun: tuple[int, Setup] | None = None  # with its epoch

    def at(self, cursor: Cursor) -> Setup:
        begun = self.begun
        return begun[1] if begun and begun[0] == cursor.epoch and cursor.position else self.latest

    def history_at(self, cursor: Cursor) -> History:
        return History(self._first, self.at(cursor).views, self.latest.views)

    def change_to(self, views: Views) -> None:
        self.latest = self._setup_for(views)

    def restore(self, history: History, epoch: int) -> None:
        now = self._setup_for(history.now)
        self.latest = now if history.coming == history.now else self._setup_for(history.coming)
        self.begun = epoch, now

    def _setup_for(self, views: Views) -> Setup:
        """The same one for the same recipes, which keeps the pipeline and its prefetched batches."""
        for known in (self.latest, *(self.begun or ())[1:]):
            if known.views == views:
                return known
        return self._checked(views, self._plan_for(views))

    def _checked(self, views: Views, planners: Sequence[Planner]) -> Setup:
        setup = Setup(views, planners, partial(self._maker_for, views))
        setup.maker_on(device=torch.device("cpu"))
        return setup
