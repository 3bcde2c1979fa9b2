"""The workload that every contender is given, and the stream of batches that each returns."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dali_foraug.recipe import Recipe
from dali_foraug.views import dino

SIZE, JITTER = 224, 0.3
RECIPE = Recipe(original_prob=0.0, image_size=SIZE, color_jitter=JITTER)  # the peers take their settings from it too
RECIPES = {
    "3-augment": RECIPE,
    "randaugment": replace(
        RECIPE, auto_augment="rand-m9-mstd0.5-inc1", erase=0.25, three_augment=False, color_jitter=0
    ),
}
VIEWS = {"dino": tuple(dino())}  # the choices of --recipe that give several crops of a photo


@dataclass(frozen=True)
class Workload:
    pack: Path
    image_folder: Path | None  # of the train split
    fornet_folders: Mapping[str, Path] | None  # by part
    images: int
    classes: int
    batch_size: int
    device: str
    cores: tuple[int, ...]
    prefetch: int
    hw_decoder_load: float | None
    scratch: Path  # this rank's temporary folder, which lasts for the run
    recipe: Recipe = RECIPE
    seed: int = 0
    shard: int = 0
    shards: int = 1
    views: tuple[Recipe, ...] = ()  # replaces `recipe`, and makes a batch's images a list

    def servable(self, recipe: Recipe) -> Recipe:
        """Plain photos cannot be recombined, so they are timed as originals, which the report says."""
        from dali_foraug.pack import Pack  # here, so that --help imports no NumPy

        has_objects = Pack(self.pack).split("train").counts["foreground"]["stored"]
        return recipe if has_objects else replace(recipe, original_prob=1.0)

    @property
    def threads(self) -> int:
        return len(self.cores)

    @property
    def gpu_index(self) -> int | None:
        return None if self.device == "cpu" else int(self.device.partition(":")[2])

    @property
    def decoder_options(self) -> dict[str, float]:
        return {} if self.hw_decoder_load is None else {"hw_decoder_load": self.hw_decoder_load}


@dataclass(frozen=True)
class Stream:
    batches: Generator[tuple[Any, Any], None, None]  # images and labels, without end
    files: Callable[[], Iterable[str | Path]]  # the files that the loader reads
    backlog: int  # the most batches that the loader prefetches while none is consumed
    burst: int = 1  # how many batches are made in parallel, and so arrive together
