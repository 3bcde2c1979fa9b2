"""The loader that takes a DataLoader's place in a training loop."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from .._engine.feed import Feed
from .._engine.feed.feed import feed_options
from .._engine.feed.memory import check_memory, check_output_memory
from .._engine.feed.outputs import check_outputs_fit
from .._engine.feed.peers import Peers
from .._engine.feed.ranks import Share
from .._engine.plan.selection import Classes, Subset, Weights
from .._engine.plan.sharing import Views, checked_views
from .._support.checks import flag, invalid, number, positive_integer
from .._support.environment.device import choose_device
from .._support.environment.ranks import launched_size
from .._support.environment.resources import default_threads
from ..errors import UsageError, require
from ..pack.joined import OnePack, Packs, is_copy_of
from ..recipe import Recipe
from .builtin_pipeline import BuiltinPipeline
from .maker import BatchMaker
from .pipeline import Pipeline, Request
from .position import IteratorState, Position, ResumePoint
from .producer import Producer
from .recipes import PreparedRecipes, Recipes
from .single import render_sample
from .stand_ins import DatasetStandIn, ReadOnly, SamplerStandIn
from .state import StateFormat
from .stats import Stats
from .streams import TrainerPace
from .transform import Transform

if TYPE_CHECKING:
    from typing_extensions import Self

_threads = number(1, 4096, whole=True)


class ForAugLoader(ReadOnly):
    """Serves ForAug batches from a pack, on this rank's device, in a DataLoader's place.

        loader = ForAugLoader("imagenet.pack", batch_size=256, epochs=300)
        for epoch in range(300):
            loader.set_epoch(epoch)
            for images, labels in loader:
                ...

    Each pass over a training loader is a new epoch: the epoch that `set_epoch`, `seek` or `load_state_dict` chose, or
    else the epoch after the previous pass. `peek` returns the next batch without advancing.

    A sample depends only on the seed, the epoch, the image and its repeat. Every rank gets `len(loader)` batches, which
    are yours to keep or change. `state_dict` and `load_state_dict` resume in mid-epoch, on any number of ranks.
    A problem that you can fix raises a ForAugError, and training then resumes at the batch that failed.

    Any thread may iterate, and calls are serialised. A signal handler may call `close`, `state_dict` and `stats`.
    A loader cannot be pickled, or used in a process that was forked after its first batch.

    Args:
        pack: The folder that `dali-foraug pack` wrote, or a list of them to serve as one data set.
        batch_size: The samples in a batch on each rank.
        split: Which of the pack's splits to serve.
        training: Shuffle, and advance the epoch after each pass. By default true for the split "train".
        recipe: What to do to each image. By default `Recipe()` in training, and else `Recipe.evaluation()`.
            Outside training, one with a schedule, a random crop or flip, 3-augment or jitter is refused.
        backgrounds: A pack whose photos the objects are pasted on, in place of the infilled backgrounds. Each photo
            is equally likely, and `classes` and `subset` do not choose among them.
        classes: The names of the classes to keep. Labels count from 0 in this order.
        subset: The images to keep: their positions in `dataset.keys` before subsetting, or a boolean for each.
        weights: One for each image, or "balanced". Images are then drawn with replacement.
        epochs: The number of training epochs, which the default recipe's schedule of originals needs.
        seed: The random seed, the same on every rank.
        device: "cpu", "cuda" or "cuda:N". By default this rank's GPU, if there is one.
        rank, world_size: By default the process group's, or torchrun's. Pass the data-parallel ones if they differ.
        drop_last: Leave out the images that do not fill a last step. By default true in training.
        epoch_size: The samples in a training epoch, over all ranks. By default the number of images.
        dtype: float32, float16 or bfloat16, normalised; or uint8, not normalised.
        channels_last: The memory format. The shape is N×3×H×W either way.
        outputs: What a batch holds, from "images", "labels", "background_labels", "masks", "boxes" and "image_ids".
            A mapping such as {"pixel_values": "images"} gives dicts. Masks are uint8, N×H×W, boxes float32, N×4, and
            the rest int64, N. With the recipe's mixup, CutMix or smoothing, labels are float32, N×classes.
        num_threads: The CPU threads for decoding and the kernels. By default this rank's cores, up to 16.
        prefetch: How many finished batches to keep ready.
        decoder: "dali" or "builtin". By default the built-in one, and DALI's only on a CPU without AVX2, for a pack
            of format 1, or with `decoder_options`.
        decoder_options: Keywords for DALI's `decoders.image_slice`.
        views: Several recipes in place of one. Images, masks and boxes are then lists, with a tensor for each.
        views_share: What a sample's views share: its "image", one pasted "scene", or one "crop" of that scene.
        transform: Your function from a batch of float32 images between 0 and 1 to another. `next()` calls it, with
            torch's generators seeded for that batch, before normalising, erasing and mixing.
        targets: An array with a row for each image, which is served as "labels".
        cache_dir, storage_options: For a pack at a URL: where to keep its copy, and keywords for fsspec.

    Attributes:
        dataset: Has `classes`, `targets` and `keys`. `dataset[i]` is a sample of image i, for a notebook.
    """

    def __init__(
        self,
        pack: Packs,
        *,
        batch_size: int,
        split: str = "train",
        training: bool | None = None,
        recipe: Recipe | None = None,
        backgrounds: OnePack | None = None,
        classes: Classes | None = None,
        subset: Subset | None = None,
        weights: Weights | None = None,
        epochs: int | None = None,
        seed: int = 0,
        device: torch.device | str | int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool | None = None,
        epoch_size: int | None = None,
        dtype: torch.dtype = torch.float32,
        channels_last: bool = False,
        outputs: Sequence[str] | Mapping[str, str] = ("images", "labels"),
        num_threads: int | None = None,
        prefetch: int = 2,
        decoder: str | None = None,
        decoder_options: Mapping[str, Any] | None = None,
        views: Sequence[Recipe] | None = None,
        views_share: str = "image",
        transform: Transform | None = None,
        targets: Any = None,
        cache_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if transform is not None and not callable(transform):
            raise invalid("transform", transform, "a function from a batch of images to another")
        self.num_threads = default_threads() if num_threads is None else _threads("num_threads", num_threads)
        prefetch = positive_integer("prefetch", prefetch)
        self._share = Share(rank, world_size)
        self.rank, self.world_size = rank, world_size = self._share.rank, self._share.size
        self.device = choose_device(device, runs_alone=self.world_size == launched_size() == 1)
        on_gpu = self.device.type == "cuda"  # Feed gets this too, among the locals below

        feed = Feed(pack, split, recipe, batch_size=batch_size, **feed_options(locals()))
        selection, self._sharding, self._transform = feed.planner.selection, feed.sharding, transform
        self._has_targets, self._peers = targets is not None, Peers(feed, self._share)
        self.batch_size, self.drop_last = self._sharding.batch_size, self._sharding.drop_last
        self.epoch_size, self.decoder = self._sharding.images, feed.decoder
        self.training, self.seed = feed.training, feed.planner.seed
        maker_for = partial(
            BatchMaker,
            classes=None if feed.targets else len(selection.classes),
            seed=self.seed,
            rank=self.rank,
            dtype=dtype,
            channels_last=flag("channels_last", channels_last, default=False),
            outputs=outputs,
            has_transform=transform is not None,
        )
        sharding, gpu = self._sharding, self.device.index
        self._recipes = recipes = Recipes(
            feed, maker_for, lambda views: check_output_memory(views, sharding, gpu, dtype.itemsize)
        )
        names = outputs.values() if isinstance(outputs, Mapping) else outputs
        check_outputs_fit(names, backgrounds=backgrounds, targets=targets)
        self._mixing = feed.views.mix
        self.outputs = dict(outputs) if isinstance(outputs, Mapping) else tuple(outputs)
        self._states = StateFormat(feed.identity, partial(is_copy_of, feed.pack), self._sharding.images)
        self._position = position = Position(self._sharding)
        # The dataset and sampler must not refer to the loader, or dropping the loader would not stop its threads.
        sample = partial(render_sample, targets=feed.targets, transform=transform, device=self.device)
        self.dataset = DatasetStandIn(
            selection,
            lambda image_id: sample(position.point.prepared or recipes.latest, position.point.cursor.epoch, image_id),
            position.set_epoch,
        )
        self.batch_sampler: Any = None
        self.sampler = SamplerStandIn(self._sharding.samples_per_epoch(), position.set_epoch)

        build: Callable[..., Pipeline] = BuiltinPipeline
        windows = True
        if self.decoder == "dali":
            from .._engine.dali.decode import checked_options, decodes_windows
            from .dali_pipeline import DaliPipeline

            build = partial(DaliPipeline, decoder_options=checked_options(decoder_options))
            windows = decodes_windows("gpu" if on_gpu else "cpu")
        if on_gpu:
            require("cupy", "cuda13")
        check_memory(feed, gpu, windows=windows)
        self._stats = Stats()
        self._pace = TrainerPace(self.device, self._stats)
        build = partial(build, stats=self._stats, threads=self.num_threads)
        self._producer = Producer(partial(_pipeline_for, build, feed, self.device), prefetch)
        self._serving = threading.RLock()
        self._is_built = True

    @property
    def recipe(self) -> Recipe:
        """The most recently set recipe. With `views`, the first view's recipe."""
        return self._recipes.latest.views.recipes[0]

    @property
    def views(self) -> list[Recipe] | None:
        """The most recently set views, or None for a loader without views."""
        latest = self._recipes.latest.views
        return list(latest.recipes) if latest.share else None

    @property
    def mixup_enabled(self) -> bool:
        """Set it to False to stop mixing from the next batch on. Labels stay soft."""
        return self._mixing

    @mixup_enabled.setter
    def mixup_enabled(self, value: Any) -> None:
        enabled = flag("mixup_enabled", value) if isinstance(value, str) else bool(value)  # bool("False") is True
        recipes = self._recipes.history(self._position.point.prepared)
        if enabled and not (recipes.now.mix or recipes.coming.mix):
            raise UsageError("mixup_enabled needs a recipe that mixes. Give set_recipe one with mixup or cutmix.")
        self._mixing = enabled

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        return self._sharding.steps_per_epoch

    @property
    def epoch(self) -> int:
        """The epoch that a saved state would resume. It advances with an epoch's last batch, but not on a `break`."""
        return self._position.point.cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. Given a restored state's epoch, the pass starts at the saved position."""
        self._position.set_epoch(epoch)

    def set_recipe(self, recipe: Recipe | Sequence[Recipe]) -> None:
        """Serves another recipe, or other `views`, from the next epoch on. Between epochs, from the very next batch."""
        before = self._recipes.latest.views
        if isinstance(recipe, Recipe) and not before.share:
            views = Views((recipe,))
        elif isinstance(recipe, list | tuple) and before.share:
            views = checked_views(None, recipe, before.share, self.training)
        else:
            raise invalid(
                "recipe", recipe, "a list of recipes, as this loader has views" if before.share else "a Recipe"
            )
        self._recipes.change_to(views)
        self._follow_mixing(before, views)

    def _follow_mixing(self, before: Views, *after: Views) -> None:
        """Turns mixing on when new recipes introduce it. If the old recipes mixed, `mixup_enabled` keeps its value."""
        if any(views.mix for views in after) and not before.mix:
            self._mixing = True

    def seek(self, batch: int) -> None:
        """Makes the next pass start at that batch of `epoch`, as if a state saved there had been loaded."""
        steps = number(0, len(self) - 1, whole=True)("batch", batch)
        prepared = self._position.point.prepared if steps else None
        self._position.restore(ResumePoint(self._sharding.cursor_after(steps, self.epoch), prepared))

    def peek(self) -> Any:
        """Returns the next batch without advancing: the running loop's next batch, or else a new loop's first."""
        with self._lock():
            self._share.check()
            batch = self._producer.peek(self._request_at(self._position.upcoming()))
            return batch.claim().changed(torch.clone).finished(self._transform).formatted()

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator(self)

    def _lock(self) -> AbstractContextManager[object]:
        self._producer.refuse_forked_child()  # before the lock, which the fork may have copied while it was held
        return self._serving

    def _begin(self) -> IteratorState:
        self._share.check()
        self._peers.check_settings((self._position.next_pass().point.prepared or self._recipes.latest).views)
        return self._position.begin()

    def _request_at(self, point: ResumePoint) -> Request:
        return Request(point.cursor, self._mixing, point.prepared or self._recipes.latest)

    def _hand_out(self, current: IteratorState) -> Any:
        self._position.check_is_current(current)
        if current.is_at_second_or_only_batch:
            self._peers.check_start(current.start)
        request = self._request_at(current.point)
        try:
            with self._pace.between_steps():
                batch = self._producer.take(request).claim()
            batch = batch.finished(self._transform)
        except Exception:
            self._position.fail(current)
            raise
        self._stats.count_handed_out(len(batch))
        self._position.advance(current, request.prepared)
        # Done last, because it wakes the producer thread, which takes the GIL.
        self._producer.expect(request._replace(cursor=current.point.cursor))
        return batch.formatted()

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON, the same on every rank. It counts the batches handed out, not those prefetched."""
        cursor, prepared = self._position.point
        return self._states.state_of(cursor, self._recipes.history(prepared))

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Makes the next pass resume from `state`, on any number of ranks and at any batch size.

        It also restores what `set_recipe` had chosen. With `strict=False` this loader's recipe stays, and may differ.
        """
        ours = self._recipes.history()
        cursor, history = self._states.read(state, ours, strict=flag("strict", strict, default=True))
        self._sharding.steps_from(cursor.position)  # raises if too few images are left to give each rank a batch
        prepared = self._recipes.restore(history)
        self._follow_mixing(ours.coming, history.now, history.coming)
        self._position.restore(ResumePoint(cursor, prepared if cursor.position else None))

    def stats(self) -> dict[str, float]:
        """Where this rank's time has gone since the loader was built. It does not wait for the GPU.

        `batches` and `images` count what was handed out. The trainer, or on a GPU its stream, spent `waiting_seconds`
        waiting for batches. `next()` spent `held_back_seconds` waiting for the trainer's own work on the GPU.
        `batches_made` includes prefetched batches. Making them took `reading_seconds` (summed over three threads),
        `decoding_seconds` and `kernels_seconds`.
        docs/loader.md explains how to interpret these figures.
        """
        return asdict(self._stats)

    def close(self) -> None:
        """Stops the threads, and frees the pipeline and the shards. Batches already handed out stay valid."""
        self._pace.forget()
        self._producer.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ForAugLoader cannot be pickled. Build it in each process, or save its state_dict().")

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _pipeline_for(
    build: Callable[..., Pipeline],
    feed: Feed,
    device: torch.device,
    prepared: PreparedRecipes,
    is_cancelled: Callable[[], bool],
) -> Pipeline:
    return build(
        feed.with_planners(prepared.planners, prepared.planners_at), prepared.maker_on(device=device), is_cancelled
    )


class BatchIterator(Iterator[Any]):
    """One pass over a loader. Threads that share the iterator get each batch once between them.

    The pass begins at the first next(), since trainers call iter() before set_epoch. Unlike a generator, the iterator
    survives an error: the next call retries the batch. `operator.length_hint` gives the exact number of batches left.
    """

    def __init__(self, loader: ForAugLoader) -> None:
        self._loader: ForAugLoader | None = loader
        self._pass: IteratorState | None = None

    def __next__(self) -> Any:
        if (loader := self._loader) is None:
            raise StopIteration
        with loader._lock():
            self._pass = self._pass or loader._begin()
            if self._pass.batches_left:
                return loader._hand_out(self._pass)
        self._loader = None  # so that a finished iterator does not keep the loader's threads alive
        raise StopIteration

    def __length_hint__(self) -> int:
        return 0 if (loader := self._loader) is None else (self._pass or loader._position.next_pass()).batches_left
