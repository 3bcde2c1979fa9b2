"""The Feed, which supplies a pack's steps to both the loader and `fn.reader`."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, TypeVar

from ..._support.checks import flag, number, positive_integer
from ...errors import UsageError
from ...pack import Pack
from ...pack.joined import JoinedPack, OnePack, Packs, open_packs, packs_in
from ...pack.storage import Storage
from ...recipe import SCHEDULES, Recipe
from ..backends.native import host_bytes
from ..decoders import choose_decoder
from ..plan.order import Cursor, Sharding
from ..plan.planner import Planner
from ..plan.selection import Classes, Selection, Subset, Weights
from ..plan.sharing import Views, checked_views
from .fetch import Allocate, Fetched, fetch
from .outputs import Targets
from .read_ahead import read_ahead
from .steps import PlannersAt, Step, planned_steps, rows_per_sample

T = TypeVar("T")


def is_for_training(split: str) -> bool:
    return isinstance(split, str) and split == "train"


def checked_sharding(
    *,
    batch_size: int,
    rank: int,
    world_size: int,
    training: bool,
    drop_last: bool | None,
    epoch_size: int | None,
) -> Callable[[int], Sharding]:
    """Checks the arguments before any pack is read. Returns a function from the number of images to a Sharding."""
    batch_size = positive_integer("batch_size", batch_size)
    drops_last = flag("drop_last", drop_last, default=training)
    if epoch_size is not None:
        epoch_size = int(number(1, 2**48, whole=True)("epoch_size", epoch_size))
        if not training:
            raise UsageError("epoch_size repeats or leaves out images, so it needs training=True.")
    return lambda images: Sharding(epoch_size or images, batch_size, rank, world_size, drops_last, training)


class Feed:
    """One rank's endless stream of steps, starting at any cursor.

    The feed checks, and supplies defaults for, the arguments that it shares with ForAugLoader, which documents them.
    It holds no position, so any thread may start a stream of its own. The same cursor gives the same steps.
    """

    def __init__(
        self,
        pack: Packs,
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
        backgrounds: OnePack | None = None,
        classes: Classes | None = None,
        subset: Subset | None = None,
        weights: Weights | None = None,
        epoch_size: int | None = None,
        decoder: str | None = "dali",
        on_gpu: bool = False,
        decoder_options: Mapping[str, Any] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        views: Sequence[Recipe] | None = None,
        views_share: str = "image",
        targets: Any = None,
        planner_type: type[Planner] = Planner,
    ) -> None:
        self.training = training = flag("training", training, default=is_for_training(split))
        chosen = checked_views(recipe, views, views_share, training)
        sharding_of = checked_sharding(
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
            training=training,
            drop_last=drop_last,
            epoch_size=epoch_size,
        )
        self.pack = open_packs(pack, backgrounds, cache_dir, storage_options)
        self.decoder = choose_decoder(decoder, self.pack, decoder_options, on_gpu=on_gpu)
        self.pack.stage(split)  # first, or the stall detection below would mistake a download for a hung disk

        selection = _on_reading_thread(
            self.pack, lambda: Selection(self.pack, split, classes=classes, subset=subset, weights=weights)
        )
        self.split = selection.split
        self.targets = None if targets is None else Targets(targets, len(selection))
        build = partial(planner_type, seed=seed, epochs=epochs, training=training)
        # Not a bound method, which would keep the feed alive and its shards open.
        self.plan_for = partial(_plan_for, build, selection, self.targets, training)
        self.views, self.planners = chosen, self.plan_for(chosen)
        self._planners_at: PlannersAt | None = None
        self.sharding = sharding_of(len(selection))
        # The settings that a saved state must match for its position to be valid in this feed.
        self.identity: dict[str, Any] = {"pack": self.pack.fingerprint, "split": split, "training": training}
        self.identity |= {"seed": self.planner.seed, **selection.fingerprints}
        self._storage = self.pack.storage(split)  # owned by the feed, not the split, so the shards close with the feed

    @property
    def planner(self) -> Planner:
        """The first view's planner."""
        return self.planners[0]

    @property
    def recipe(self) -> Recipe:
        return self.planner.recipe

    @property
    def most_jpegs_per_sample(self) -> int:
        return rows_per_sample(self.planners) + any(planner.recombines for planner in self.planners)

    def with_planners(self, planners: Sequence[Planner], planners_at: PlannersAt | None = None) -> "Feed":
        """A copy of this feed with other planners, made by `plan_for`. The copy shares the images and open shards.

        `planners_at` chooses the planners for each step. Their recipes differ from those of `planners` only in size.
        """
        changed = copy(self)
        changed.planners, changed._planners_at = planners, planners_at
        return changed

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        planners = self.planners
        return planned_steps(self._planners_at or (lambda _: planners), self.sharding, cursor, self.targets)

    def fetched(
        self,
        cursor: Cursor,
        allocate: Allocate = host_bytes,
        is_cancelled: Callable[[], bool] = lambda: False,
        count_seconds: Callable[[float], None] = lambda _: None,
    ) -> Generator[Fetched, None, None]:
        """Yields the steps with their bytes, which background threads prefetch into memory from `allocate`.

        Raises Cancelled once `is_cancelled()` is true, even while a read hangs. For each step yielded,
        `count_seconds` is called with the time spent planning and reading that step.
        """
        read = partial(fetch, split=self.split, storage=self._storage, allocate=allocate)
        return read_ahead(self.steps(cursor), read, is_cancelled, count_seconds)


def feed_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Selects the caller's arguments that are optional keywords of Feed."""
    return {name: value for name, value in arguments.items() if name in (Feed.__init__.__kwdefaults__ or ())}


def _on_reading_thread(pack: Pack | JoinedPack, reads: Callable[[], T]) -> T:
    return Storage(packs_in(pack)["pack"][0].path).on_reading_thread(reads)


def _refuse_training_steps(recipe: Recipe) -> None:
    """Looks at the steps that `Recipe()` has by default, and `Recipe.evaluation()` has not."""
    is_on = {
        "original_prob": recipe.original_prob in SCHEDULES,
        "crop": recipe.crop in ("random-resized", "simple"),
        "flip": 0 < recipe.flip < 1,
        "three_augment": recipe.three_augment,
        "color_jitter": bool(recipe.color_jitter and recipe.color_jitter_prob),
    }
    if steps := [f"{name}={getattr(recipe, name)!r}" for name in is_on if is_on[name]]:
        raise UsageError(
            f"the recipe has {', '.join(steps)}, which would change the photos at random outside training. "
            "Start from Recipe.evaluation(...), or pass training=True to augment this split."
        )


def _plan_for(
    build: Callable[..., Planner],
    selection: Selection,
    targets: Targets | None,
    training: bool,
    views: Views,
    earlier: Sequence[Planner] = (),
) -> Sequence[Planner]:
    """Builds a planner for each view. The new planners may reuse an `earlier` planner's pool of backgrounds."""

    def build_all() -> list[Planner]:
        planners: list[Planner] = []
        for view, recipe in enumerate(views.recipes):
            planners.append(build(selection, recipe, view=view, share=views.share, earlier=[*earlier, *planners]))
        return planners

    if not training:
        for recipe in views.recipes:
            _refuse_training_steps(recipe)
    if targets:
        targets.check_fits(views.recipes[0])
    return _on_reading_thread(selection.pack, build_all)
