"""Draws a labelled grid of what the loader serves."""

import os
from dataclasses import replace
from pathlib import Path
from textwrap import wrap

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..decoders import installed_decoders
from ..errors import UsageError
from ..loader import ForAugLoader
from ..pack import Pack
from ..pack.reader import as_pack
from ..plan.operations import Kind
from ..plan.planner import Planner
from ..plan.selection import Selection
from ..recipe import Recipe

_COLUMNS, _GAP, _LINE, _CHARACTER_WIDTH = 6, 6, 15, 6
_MIN_CELL_WIDTH = 150  # so that captions fit under small images
_CHANGES = {
    Kind.GREYSCALE: "greyscale",
    Kind.SOLARISE: "solarised",
    Kind.BLUR: "blurred",
    Kind.SOLARISE_ADD: "shadows raised",
    Kind.POSTERISE: "posterised",
    Kind.EQUALISE: "equalised",
    Kind.ERASE: "erased",
}
_JITTERS = 3


Tile = tuple[Image.Image, str, str]  # a picture, its title and its details


def captioned(
    pack: Pack | str | os.PathLike[str],
    recipe: Recipe,
    *,
    count: int,
    split: str = "train",
    seed: int = 0,
    epoch: int = 0,
    epochs: int | None = None,
    decoder: str | None = None,
) -> list[Tile]:
    """The first `count` samples from `epoch` on, shuffled, and unmixed so that each shows one class."""
    recipe = replace(recipe, mixup=0.0, cutmix=0.0)
    pack = as_pack(pack)
    planner = Planner(Selection(pack, split), recipe, seed=seed, epochs=epochs, training=True)
    tiles: list[Tile] = []
    with ForAugLoader(
        pack.path,
        batch_size=count,
        split=split,
        training=True,
        recipe=recipe,
        epochs=epochs,
        seed=seed,
        rank=0,
        world_size=1,
        drop_last=False,
        dtype=torch.uint8,
        outputs=("images",),
        decoder=decoder or installed_decoders()[0],
    ) as loader:
        loader.set_epoch(epoch)
        while len(tiles) < count:
            epoch = loader.epoch
            (images,) = next(iter(loader))
            pictures = [Image.fromarray(image) for image in images.permute(0, 2, 3, 1).cpu().numpy()]
            captions = _captions(planner, pack.classes, epoch, len(pictures))
            tiles += [(picture, *caption) for picture, caption in zip(pictures, captions, strict=True)]
    return tiles[:count]


def _captions(planner: Planner, classes: list[str], epoch: int, count: int) -> list[tuple[str, str]]:
    plan = planner.plan_positions(np.full(count, epoch), np.arange(count))
    assert plan.scene.operations is not None
    captions = []
    for label, original, background, operations in zip(
        plan.images["label"], plan.is_original, plan.backgrounds["label"], plan.scene.operations, strict=True
    ):
        source = "original" if original else f"on {classes[background]}"
        names = [_name_of(each) for each in operations if each["kind"] != Kind.NOTHING]
        if planner.recipe.color_jitter:  # which every sample has
            end = len(names) - names.count(_CHANGES[Kind.ERASE])
            del names[end - _JITTERS : end]
        captions.append((classes[label], ", ".join([source, *names])))
    return captions


def _name_of(operation: np.void) -> str:
    kind, values = Kind(operation["kind"]), operation["values"]
    if kind == Kind.AFFINE:
        return ["moved", "sheared", "rotated"][np.count_nonzero(values[[1, 3]])]
    return "inverted" if kind == Kind.SOLARISE and not values[0] else _CHANGES.get(kind, kind.name.lower())


def write_grid(tiles: list[Tile], path: str) -> None:
    if Path(path).suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise UsageError(f"cannot write a picture to {path}. Give a name that ends in .png, .jpg or .webp.")
    picture_width, size = tiles[0][0].size
    columns, width = min(len(tiles), _COLUMNS), max(picture_width, _MIN_CELL_WIDTH)
    details = [wrap(detail, width // _CHARACTER_WIDTH) for _, _, detail in tiles]
    height = size + (1 + max(map(len, details))) * _LINE + 4
    rows = -(-len(tiles) // columns)
    sheet = Image.new("RGB", (columns * (width + _GAP) + _GAP, rows * (height + _GAP) + _GAP), "white")
    font = ImageFont.load_default(12)
    for i, ((picture, title, _), lines) in enumerate(zip(tiles, details, strict=True)):
        cell = Image.new("RGB", (width, height), "white")  # of its own, to clip long captions
        cell.paste(picture)
        pen = ImageDraw.Draw(cell)
        pen.text((0, size + 2), title, "black", font)
        for number, line in enumerate(lines, 1):
            pen.text((0, size + 2 + number * _LINE), line, "dimgray", font)
        sheet.paste(cell, (_GAP + i % columns * (width + _GAP), _GAP + i // columns * (height + _GAP)))
    sheet.save(path, quality=90)
