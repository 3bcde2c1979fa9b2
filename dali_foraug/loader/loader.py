"""The loader that takes a DataLoader's place in a training loop."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from ..decoders import check_decoder
from ..environment.cores import default_threads
from ..environment.device import choose_device
from ..environment.ranks import launched_ranks
from ..errors import UsageError, require
from ..feed import Feed
from ..pack import Pack
from ..plan.order import Cursor
from ..plan.selection import Classes, Subset, Weights
from ..recipe import Recipe, number, recipe_or_default
from .batches import BatchMaker
from .builtin_pipeline import BuiltinPipeline
from .pipeline import Pipeline, Request
from .producer import Producer
from .progress import Progress, cursor_from, state_of
from .single import SampleRenderer
from .views import LOADER_REMEDIES, DatasetView, SamplerView, WarnsOnAssignment

if TYPE_CHECKING:
    from typing_extensions import Self

_positive = number(1, math.inf, whole=True)


class ForAugLoader(WarnsOnAssignment):
    """Serves ForAug batches from a pack, on this rank's device. docs/loader.md describes each argument."""

    batch_sampler = None

    def __init__(
        self,
        pack: str | os.PathLike[str],
        *,
        batch_size: int,
        split: str = "train",
        training: bool | None = None,
        recipe: Recipe | None = None,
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
        decoder: str = "dali",
        decoder_options: Mapping[str, Any] | None = None,
    ) -> None:
        training = split == "train" if training is None else bool(training)
        self.recipe = recipe = recipe_or_default(recipe, training)
        self.batch_size = _positive("batch_size", batch_size)
        self.drop_last = training if drop_last is None else bool(drop_last)
        self.num_threads = default_threads() if num_threads is None else _positive("num_threads", num_threads)
        self.mixup_enabled = bool(recipe.mixup or recipe.cutmix)
        self._prefetch = _positive("prefetch", prefetch)
        self._ranks_were_found = rank is None and world_size is None
        self.rank, self.world_size = _ranks(rank, world_size)

        opened = Pack(pack)
        check_decoder(decoder, opened, decoder_options)
        self.decoder = decoder
        feed = Feed(
            opened,
            split,
            recipe,
            batch_size=self.batch_size,
            seed=seed,
            epochs=epochs,
            training=training,
            rank=self.rank,
            world_size=self.world_size,
            drop_last=self.drop_last,
            classes=classes,
            subset=subset,
            weights=weights,
            epoch_size=epoch_size,
        )
        planner, self._sharding = feed.planner, feed.sharding
        self.epoch_size = self._sharding.images
        self.device = choose_device(device, runs_alone=self.world_size == launched_ranks()[1] == 1)
        maker_on = partial(
            BatchMaker,
            recipe,
            classes=len(planner.selection.classes),
            seed=planner.seed,
            rank=self.rank,
            dtype=dtype,
            channels_last=channels_last,
            outputs=outputs,
        )
        maker = maker_on(device=self.device)
        self._identity = {"pack": opened.fingerprint, "split": split, "training": training, "seed": planner.seed}
        self._identity |= planner.selection.fingerprints
        self._copy_of = opened.manifest.copy_of
        self._progress = progress = Progress()
        # The views must not refer to the loader, or dropping it would not stop its threads.
        samples = SampleRenderer(planner, maker_on(device=torch.device("cpu")), self.device)
        self.dataset = DatasetView(
            planner.selection, lambda image_id: samples.render(progress.cursor.epoch, image_id), progress.set_epoch
        )
        self.sampler = SamplerView(self._sharding.samples_per_epoch(), progress.set_epoch)

        build: Callable[..., Pipeline] = BuiltinPipeline
        if decoder == "dali":
            from .dali_pipeline import DaliPipeline

            build = partial(DaliPipeline, decoder_options=decoder_options)
        if self.device.type == "cuda":
            require("cupy", "cuda13")
        self._build: partial[Pipeline] | None = partial(build, feed, maker, threads=self.num_threads)
        self._producer: Producer | None = None
        self._remedies = LOADER_REMEDIES

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        return self._sharding.steps_from(0)

    @property
    def epoch(self) -> int:
        """The epoch that is being served or, between epochs, the next."""
        return self._progress.cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration. Naming a restored state's epoch keeps its position."""
        self._progress.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        # A generator, so that nothing happens before the first next(): trainers call iter() and then set_epoch.
        if self._ranks_were_found and launched_ranks() != (self.rank, self.world_size) and launched_ranks()[1] > 1:
            raise UsageError(
                f"this loader was built for {self.world_size} rank(s), before the process group of "
                f"{launched_ranks()[1]} started. Build it afterwards, or pass rank and world_size."
            )
        iteration = object()
        cursor = self._progress.begin(iteration)
        steps = self._sharding.steps_from(cursor.position)
        if not steps:  # restored with less than one step of this size left
            self._progress.advance(iteration, self._sharding.next_epoch(cursor.epoch))
        for _ in range(steps):
            yield self._hand_out(iteration, cursor)
            cursor = self._sharding.after(cursor)

    def _hand_out(self, iteration: object, cursor: Cursor) -> Any:
        if not self._build:
            raise UsageError("this loader is closed. Build a new one.")
        if not self._producer:
            self._producer = Producer(self._build, self._prefetch)
        mixing, following = bool(self.mixup_enabled), self._sharding.after(cursor)
        try:
            tensors = self._producer.take(Request(cursor, mixing)).claim()
        except Exception:
            self._producer.stop()
            self._producer = None
            raise
        self._progress.advance(iteration, following)
        self._producer.expect(Request(following, mixing))  # last, since it wakes a thread that wants the GIL
        return tensors

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON, the same on every rank. It counts the batches handed out, not those prefetched."""
        return state_of(self._progress.cursor, self._identity, self.recipe)

    def load_state_dict(self, state: Mapping[str, Any], *, strict: bool = True) -> None:
        """Makes the next iteration go on from there, on any number of ranks and at any batch size.

        With `strict=False` the recipe may differ, as when the image size grows during training.
        """
        if isinstance(state, Mapping) and state.get("pack") in self._copy_of:  # a copy has the same rows
            state = {**state, "pack": self._identity["pack"]}
        cursor = cursor_from(state, self._identity, self.recipe if strict else None, self._sharding.images)
        self._sharding.steps_from(cursor.position)  # refuses a rest that these ranks cannot share
        self._progress.restore(cursor)

    def close(self) -> None:
        """Stops the threads, and frees the pipeline and the files. Batches already handed out stay valid."""
        producer, self._producer, self._build = self._producer, None, None
        if producer:
            producer.stop()
            producer.join()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ForAugLoader cannot be pickled. Build it in each process, or save its state_dict().")

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    launched_rank, launched_size = launched_ranks()
    size = launched_size if world_size is None else _positive("world_size", world_size)
    if rank is None and size not in (1, launched_size):
        raise UsageError(f"world_size={size} is not this launch's {launched_size}. Pass rank too.")
    return launched_rank % size if rank is None else number(0, size - 1, whole=True)("rank", rank), size
