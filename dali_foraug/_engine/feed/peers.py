"""Refuses ranks that divide different epochs between them, which would repeat some images and leave out others."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ..._support.environment.agreement import differences_from_first_rank
from ..._support.environment.ranks import group_ranks
from ..._support.messages import brief
from ...errors import UsageError
from ..plan.order import Cursor
from ..plan.sharing import Views
from .feed import Feed
from .ranks import Share


class Peers:
    """The other ranks of a process group that shares out the data. Of two that differ, the later one raises.

    A feed with another world size than the group's is not compared, since its peers are unknown.
    """

    def __init__(self, feed: Feed, share: Share) -> None:
        self._share, self._topic = share, f"settings of {feed.split.name} {feed.training}"
        self._settings = feed.identity | {"batch_size": feed.sharding.batch_size, "epoch_size": feed.sharding.images}
        if feed.training:
            self._settings["epochs"] = feed.planner.epochs
        else:
            del self._settings["seed"]  # the order does not depend on it

    def check_settings(self, views: Views, **others: Any) -> None:
        """Call it before a pass's first batch."""
        settings = {**self._settings, **others, "views": len(views.recipes), "views_share": views.share}
        for view, recipe in enumerate(views.recipes):
            owner = f"view {view}'s" if views.share else "the recipe's"
            settings |= {f"{owner} {name}": value for name, value in asdict(recipe).items()}
        self._check(
            self._topic,
            settings,
            "Give every rank the same: each still gets its own images and draws. "
            f"For batches that one rank reads alone, even for a look, pass {self._share.names[1]}=1.",
        )

    def check_start(self, start: Cursor) -> None:
        """Call it before a pass's second batch, since one rank alone may look at a first batch and then set_epoch.

        All loaders' passes are compared in one sequence, which shows a validation that only one rank ran.
        """
        self._check(
            "passes",
            {"split": None, **self._settings, **start._asdict()},
            "Resume every rank from the same step, and run the same passes on each. To validate on one rank alone, "
            f"pass {self._share.names[1]}=1, or it measures only that rank's share.",
        )

    def _check(self, topic: str, values: Mapping[str, Any], remedy: str) -> None:
        if not (group := group_ranks()) or not 1 < group[1] == self._share.size:
            return
        for name, theirs in differences_from_first_rank(topic, values).items():
            raise UsageError(
                f"rank {group[0]} has {name}={brief(values[name])} and another rank has {brief(theirs)}, so they "
                f"would not share out one epoch. {remedy}"
            )
        if group[0] != self._share.rank:  # such as the local rank, which every node has again
            name = self._share.names[0]
            raise UsageError(
                f"rank {group[0]} of the process group has {name}={self._share.rank}, which is another rank's share. "
                f"Leave {name} out."
            )
