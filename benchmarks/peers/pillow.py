"""ForAug at its default settings, written plainly in Pillow and run on DataLoader workers."""

import io
import math
import random
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.utils.data import Dataset

from dali_foraug._engine.plan.backgrounds import BackgroundPool
from dali_foraug._engine.plan.selection import Selection
from dali_foraug._labels.files import is_image_name, stem_of
from dali_foraug._labels.folders import walk
from dali_foraug._support.spelling import composed
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack, Split
from dali_foraug.pack.masks import decode_mask
from dali_foraug.recipe import Recipe

from .torchvision import augmentation, worker_stream
from .workload import RECIPE, Stream, Workload

_INNER_HALF = [max(0, 2 * alpha - 255) for alpha in range(256)]


def open_pillow(work: Workload) -> Stream:
    selection = Selection(Pack(work.pack), "train")
    split = selection.split
    parts = _FornetFiles(split, work.fornet_folders) if work.fornet_folders else _PackedParts(split)
    return worker_stream(work, _Recombined(selection, parts, work.recipe), parts.files)


def recombine(foreground: Image.Image, background: Image.Image, box_area: float) -> Image.Image:
    """Pastes the foreground onto `background` in place."""
    scale = math.sqrt(box_area / (foreground.width * foreground.height))
    width, height = (max(round(side * scale), 1) for side in foreground.size)
    foreground = foreground.resize((width, height), Image.Resampling.BICUBIC)
    if width > background.width or height > background.height:
        width, height = min(width, background.width), min(height, background.height)
        left, top = random.randint(0, foreground.width - width), random.randint(0, foreground.height - height)
        foreground = foreground.crop((left, top, left + width, top + height))
    sigma = random.uniform(RECIPE.feather / 10, RECIPE.feather)
    weights = foreground.getchannel("A").filter(ImageFilter.GaussianBlur(sigma)).point(_INNER_HALF)
    place = random.randint(0, background.width - width), random.randint(0, background.height - height)
    background.paste(foreground, place, weights)
    return background


class _FornetFiles:
    def __init__(self, split: Split, folders: Mapping[str, Path]) -> None:
        self._paths: dict[str, dict[int, str]] = {}
        for part, folder in folders.items():
            by_key = {stem_of(name): f"{folder}/{name}" for name in walk(folder) if is_image_name(name)}
            rows = np.flatnonzero(split.index[part]["size"]).tolist()
            try:
                self._paths[part] = {row: by_key[composed(split.keys[row])] for row in rows}
            except KeyError as error:
                raise UsageError(f"{folder} lacks {error}. Give as --fornet the folder that was packed.") from None

    def files(self) -> Iterable[str | Path]:
        return (path for paths in self._paths.values() for path in paths.values())

    def foreground(self, row: int) -> Image.Image:
        return _decode(self._paths["foreground"][row], "RGBA")

    def background(self, row: int) -> Image.Image:
        return _decode(self._paths["background"][row], "RGB")


class _PackedParts:
    def __init__(self, split: Split) -> None:
        self._split = split

    def files(self) -> Iterable[str | Path]:
        return self._split.shard_paths

    def foreground(self, row: int) -> Image.Image:
        image = _decode(io.BytesIO(self._split.read(row, "foreground")), "RGB")
        image.putalpha(Image.fromarray(decode_mask(self._split.read(row, "mask"), image.height, image.width)))
        return image

    def background(self, row: int) -> Image.Image:
        return _decode(io.BytesIO(self._split.read(row, "background")), "RGB")


def _decode(file: str | io.BytesIO, mode: str) -> Image.Image:
    image = Image.open(file)
    image.load()
    return image if image.mode == mode else image.convert(mode)


class _Recombined(Dataset[tuple[torch.Tensor, int]]):
    """Labels, ratios and mean alpha come from the pack's index, which spares the workers computing them."""

    def __init__(self, selection: Selection, parts: _FornetFiles | _PackedParts, recipe: Recipe) -> None:
        self._index, self._parts, self._transform = np.asarray(selection.split.index), parts, augmentation(recipe)
        self._rows = np.flatnonzero(self._index["foreground"]["size"])
        self._backgrounds = BackgroundPool(selection, RECIPE)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: int) -> tuple[torch.Tensor, int]:
        rows = self._rows[place : place + 1]
        drawn = self._backgrounds.draw(rows, self._index[rows], np.array([random.random()]))[0]
        row, other = int(rows[0]), int(drawn[0])
        background = self._parts.background(other)
        low, high = sorted(self._index["ratio"][[row, other]].tolist())
        share = random.uniform(low * (1 - RECIPE.size_jitter), high * (1 + RECIPE.size_jitter))
        if mean_alpha := float(self._index["mean_alpha"][row]):
            recombine(self._parts.foreground(row), background, share * math.prod(background.size) / mean_alpha)
        return self._transform(background), int(self._index["label"][row])
