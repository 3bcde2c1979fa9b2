"""Each feature and interface, as a source of batches without end."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def

from dali_foraug import ForAugLoader, Recipe
from dali_foraug import fn as foraug
from dali_foraug._support.environment.resources import default_threads

from ..peers.dali import batches_of, normalised
from ..peers.workload import JITTER, RECIPE, RECIPES

Batches = Generator[tuple[Any, Any], None, None]


@dataclass(frozen=True)
class Setup:
    pack: Path
    batch_size: int
    image_size: int
    device: torch.device

    def recipe(self, recipe: Recipe = RECIPE) -> Recipe:
        return replace(recipe, image_size=self.image_size)


def _repeated(loader: Any) -> Batches:
    with loader:
        while True:
            for images, labels, *_ in loader:
                yield images, labels


def _loader(setup: Setup, recipe: Recipe = RECIPE, **options: Any) -> ForAugLoader:
    common = {"batch_size": setup.batch_size, "recipe": setup.recipe(recipe), "device": setup.device}
    return ForAugLoader(setup.pack, **{**common, "decoder": "builtin", **options})


def from_loader(setup: Setup, **options: Any) -> Batches:
    return _repeated(_loader(setup, **options))


def _from_timm(setup: Setup) -> Batches:
    from dali_foraug.integrations.timm import create_dataset, create_loader

    dataset = create_dataset("", root=str(setup.pack), split="train", is_training=True)
    flags: dict[str, Any] = {"auto_augment": "3a", "color_jitter": JITTER, "interpolation": "bicubic"}
    flags |= {"is_training": True, "device": setup.device, "recipe": Recipe(original_prob=0)}
    return _repeated(create_loader(dataset, setup.image_size, setup.batch_size, **flags))


def _from_accelerate(setup: Setup) -> Batches:
    from dali_foraug.integrations.accelerate import ForAugAccelerator

    return _repeated(ForAugAccelerator(cpu=setup.device.type == "cpu").prepare(_loader(setup)))


def _reader(pack: Path, recipe: Recipe, device: str) -> Iterable[Any]:
    return foraug.reader(pack, recipe=recipe, decoder="builtin", device=device)


def _pairs(pack: Path, recipe: Recipe, device: str) -> Iterable[Any]:
    objects, backgrounds, ratio, background_ratio, labels = foraug.pairs(pack, recipe=RECIPE, device=device)
    images = foraug.recombine(objects, backgrounds, foreground_ratio=ratio, background_ratio=background_ratio)
    return fn.random_resized_crop(images, size=recipe.output_size), labels


def _from_graph(setup: Setup, read: Callable[[Path, Recipe, str], Iterable[Any]]) -> Batches:
    @pipeline_def(batch_size=setup.batch_size, num_threads=default_threads(), device_id=setup.device.index)
    def graph() -> tuple[Any, Any]:
        images, labels = read(setup.pack, setup.recipe(), "cpu" if setup.device.type == "cpu" else "gpu")
        return normalised(foraug.augment(images, recipe=setup.recipe())), labels

    return batches_of(graph())


# DeiT's, torchvision's and Lightning's adapters give a plain loader, as timm's does. The Trainer's uses Accelerate's.
SOURCES: dict[str, Callable[[Setup], Batches]] = {
    "the default loader": partial(from_loader, decoder=None),
    "DALI's decoder": partial(from_loader, decoder="dali"),
    "mixup and CutMix": partial(from_loader, recipe=replace(RECIPE, mixup=0.8, cutmix=1.0)),
    "a transform that does nothing": partial(from_loader, transform=lambda images: images),
    "masks and boxes": partial(from_loader, outputs=("images", "labels", "masks", "boxes")),
    "bfloat16, channels last": partial(from_loader, dtype=torch.bfloat16, channels_last=True),
    "RandAugment and erasing": partial(from_loader, recipe=RECIPES["randaugment"]),
    "validation": partial(from_loader, recipe=Recipe.evaluation(), training=False),
    "timm's adapter": _from_timm,
    "Accelerate's adapter": _from_accelerate,
    "fn.reader and fn.augment": partial(_from_graph, read=_reader),
    "fn.pairs and fn.recombine": partial(_from_graph, read=_pairs),
}
