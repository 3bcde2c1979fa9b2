"""torchvision's ImageFolder with its own augmentations, and the DataLoader that the Pillow peer shares."""

import random
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import datasets, transforms

from dali_foraug._engine.plan.sequence import jitter_strengths
from dali_foraug.recipe import Recipe

from .workload import SIZE, Stream, Workload


def open_torchvision(work: Workload) -> Stream:
    transform = partial(_each_of, [_view(each) for each in work.views]) if work.views else augmentation(work.recipe)
    dataset = datasets.ImageFolder(work.image_folder, transform, allow_empty=True)
    return worker_stream(work, dataset, lambda: (path for path, _ in dataset.samples))


def augmentation(recipe: Recipe) -> Callable[[Image.Image], torch.Tensor]:
    bicubic = transforms.InterpolationMode.BICUBIC
    steps = [
        transforms.RandomResizedCrop(SIZE, recipe.crop_scale, interpolation=bicubic),
        transforms.RandomHorizontalFlip(recipe.flip),
    ]
    if recipe.auto_augment:  # always one operation, to match timm's two with probability 0.5 each
        steps.append(transforms.RandAugment(1, 27, interpolation=bicubic))
    else:
        steps += [
            transforms.RandomChoice([_greyscale, ImageOps.solarize, _blur]),
            transforms.ColorJitter(*[recipe.color_jitter] * 3),
        ]
    steps += [transforms.ToTensor(), transforms.Normalize(recipe.mean, recipe.std, inplace=True)]
    if recipe.erase:
        steps.append(transforms.RandomErasing(recipe.erase, value="random", inplace=True))
    return transforms.Compose(steps)


def _view(recipe: Recipe) -> Callable[[Image.Image], torch.Tensor]:
    """Builds the transform for one of DINO's crops, from the operations that DINO's own code calls."""
    bicubic = transforms.InterpolationMode.BICUBIC
    by_chance = [
        (transforms.ColorJitter(*jitter_strengths(recipe)), recipe.color_jitter_prob),
        (_greyscale, recipe.grayscale_prob),
        (_blur, recipe.gaussian_blur_prob),
        (ImageOps.solarize, recipe.solarize_prob),
    ]
    steps = [
        transforms.RandomResizedCrop(recipe.output_size, recipe.crop_scale, interpolation=bicubic),
        transforms.RandomHorizontalFlip(recipe.flip),
        *(transforms.RandomApply([step], chance) for step, chance in by_chance if chance),
        transforms.ToTensor(),
        transforms.Normalize(recipe.mean, recipe.std, inplace=True),
    ]
    return transforms.Compose(steps)


def _each_of(views: list[Callable[[Image.Image], torch.Tensor]], image: Image.Image) -> list[torch.Tensor]:
    return [view(image) for view in views]


def _greyscale(image: Image.Image) -> Image.Image:
    return image.convert("L").convert("RGB")


def _blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))


def worker_stream(work: Workload, dataset: Any, files: Callable[[], Iterable[str | Path]]) -> Stream:
    """One endless epoch, so that the workers never stop. DataLoader gives each of them one torch thread."""
    sampler: DistributedSampler[int] = DistributedSampler(dataset, work.shards, work.shard, seed=work.seed)

    def indices() -> Iterator[int]:
        for epoch in count():
            sampler.set_epoch(epoch)
            yield from sampler

    def to_device(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(work.device, non_blocking=True)

    def batches() -> Generator[Any, None, None]:
        for images, labels in DataLoader(
            dataset,
            work.batch_size,
            sampler=indices(),
            num_workers=work.threads,
            prefetch_factor=work.prefetch,
            pin_memory=work.device != "cpu",
        ):
            yield list(map(to_device, images)) if work.views else to_device(images), to_device(labels)

    return Stream(batches(), files, backlog=work.prefetch * work.threads, burst=work.threads)
