"""Joins a split's planner, sharding and shards."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from ..backends.native import host_bytes
from ..checks import number
from ..errors import UsageError
from ..pack import Pack
from ..pack.ranges import ShardReader
from ..plan.order import Cursor, Sharding
from ..plan.planner import Planner
from ..plan.selection import Classes, Selection, Subset, Weights
from ..recipe import Recipe
from .fetch import Allocate, Fetched, fetch
from .steps import Step, planned_steps

_STEPS_READ_AHEAD = 3


class Feed:
    """One rank's endless stream of steps, from any cursor on.

    It holds no position, so any thread may start a stream of its own. The same cursor gives the same steps.
    """

    def __init__(
        self,
        pack: Pack,
        split: str,
        recipe: Recipe,
        *,
        batch_size: int,
        seed: int = 0,
        epochs: int | None = None,
        training: bool = True,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = True,
        classes: Classes | None = None,
        subset: Subset | None = None,
        weights: Weights | None = None,
        epoch_size: int | None = None,
    ) -> None:
        if epoch_size is not None:
            epoch_size = number(1, 2**48, whole=True)("epoch_size", epoch_size)
            if not training:
                raise UsageError("epoch_size repeats or leaves out images, so it needs training=True.")
        selection = Selection(pack, split, classes=classes, subset=subset, weights=weights)
        self.planner = Planner(selection, recipe, seed=seed, epochs=epochs, training=training)
        self.split = self.planner.split
        self.sharding = Sharding(epoch_size or len(selection), batch_size, rank, world_size, drop_last, training)
        self._shards = ShardReader(self.split.shard_paths)

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        return planned_steps(self.planner, self.sharding, cursor)

    def fetched(self, cursor: Cursor, allocate: Allocate = host_bytes) -> Generator[Fetched, None, None]:
        """The steps with their bytes, which other threads read ahead into memory from `allocate`."""
        readers = ThreadPoolExecutor(_STEPS_READ_AHEAD, "foraug-read")
        ahead: deque[Future[Fetched]] = deque()
        try:
            for step in self.steps(cursor):
                ahead.append(readers.submit(fetch, step, self.split, self._shards, allocate))
                if len(ahead) > _STEPS_READ_AHEAD:
                    yield ahead.popleft().result()
        finally:
            readers.shutdown(wait=False, cancel_futures=True)
