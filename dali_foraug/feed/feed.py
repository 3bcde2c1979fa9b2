"""The one way from a pack to steps, for the loader and for `fn.reader`."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any

from ..backends.native import host_bytes
from ..checks import flag, number, positive_integer
from ..decoders import check_decoder
from ..errors import UsageError
from ..pack import Pack
from ..pack.storage import Storage
from ..plan.order import Cursor, Sharding
from ..plan.planner import Planner
from ..plan.selection import Classes, Selection, Subset, Weights
from ..recipe import Recipe, recipe_or_default
from .fetch import Allocate, Fetched, fetch
from .read_ahead import read_ahead
from .steps import Step, planned_steps


def is_for_training(split: str) -> bool:
    return isinstance(split, str) and split == "train"


def checked_sharding(
    images: int,
    *,
    batch_size: int,
    rank: int,
    world_size: int,
    training: bool,
    drop_last: bool | None,
    epoch_size: int | None,
) -> Sharding:
    if epoch_size is not None:
        images = int(number(1, 2**48, whole=True)("epoch_size", epoch_size))
        if not training:
            raise UsageError("epoch_size repeats or leaves out images, so it needs training=True.")
    drop_last = flag("drop_last", drop_last, default=training)
    return Sharding(images, positive_integer("batch_size", batch_size), rank, world_size, drop_last, training)


class Feed:
    """One rank's endless stream of steps, from any cursor on.

    It checks the arguments that it shares with ForAugLoader, which explains them, and gives them their defaults.
    It holds no position, so any thread may start a stream of its own. The same cursor gives the same steps.
    """

    def __init__(
        self,
        pack: Pack | str | os.PathLike[str],
        split: str,
        recipe: Recipe | None,
        *,
        batch_size: int,
        seed: int = 0,
        epochs: int | None = None,
        training: bool | None = None,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool | None = None,
        classes: Classes | None = None,
        subset: Subset | None = None,
        weights: Weights | None = None,
        epoch_size: int | None = None,
        decoder: str = "dali",
        decoder_options: Mapping[str, Any] | None = None,
        planner_type: type[Planner] = Planner,
    ) -> None:
        self.training = training = flag("training", training, default=is_for_training(split))
        self.recipe = recipe_or_default(recipe, training)
        self.pack = pack if isinstance(pack, Pack) else Pack(pack)
        check_decoder(decoder, self.pack, decoder_options)
        self.decoder = decoder

        def build_planner() -> Planner:
            selection = Selection(self.pack, split, classes=classes, subset=subset, weights=weights)
            return planner_type(selection, self.recipe, seed=seed, epochs=epochs, training=training)

        self.planner = Storage(self.pack.path).in_one_wait(build_planner)
        selection = self.planner.selection
        self.split = self.planner.split
        self.sharding = checked_sharding(
            len(selection),
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
            training=training,
            drop_last=drop_last,
            epoch_size=epoch_size,
        )
        # What a saved position must share with this feed in order to mean the same.
        self.identity: dict[str, Any] = {"pack": self.pack.fingerprint, "split": split, "training": training}
        self.identity |= {"seed": self.planner.seed, **selection.fingerprints}
        self._storage = self.pack.storage(split)  # not the split's, so that the shards close with the feed

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        return planned_steps(self.planner, self.sharding, cursor)

    def fetched(
        self,
        cursor: Cursor,
        allocate: Allocate = host_bytes,
        is_cancelled: Callable[[], bool] = lambda: False,
        count_seconds: Callable[[float], None] = lambda _: None,
    ) -> Generator[Fetched, None, None]:
        """The steps with their bytes, which other threads read ahead into memory from `allocate`.

        Once `is_cancelled()` is true it raises Cancelled, even while a read hangs. As each step comes out,
        `count_seconds` is told how long it took to plan and read.
        """
        read = partial(fetch, split=self.split, storage=self._storage, allocate=allocate)
        return read_ahead(self.steps(cursor), read, is_cancelled, count_seconds)
