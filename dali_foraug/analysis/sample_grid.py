"""Draws a labelled grid of what the loader serves."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, cycle
from pathlib import Path
from textwrap import wrap

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from .._engine.plan.operations import Kind, Operations
from .._engine.plan.planner import Planner
from .._engine.plan.sequence import jitter_columns
from ..errors import UsageError
from ..loader import ForAugLoader
from ..pack import Pack
from ..recipe import Recipe

TILES_IN_A_ROW, _GAP, _LINE, _CHARACTER_WIDTH = 6, 6, 15, 6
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


Tile = tuple[Image.Image, str, str]  # a picture, its title and its details


def captioned(
    pack: Pack | str | os.PathLike[str],
    recipe: Recipe | None = None,
    *,
    count: int,
    views: Sequence[Recipe] | None = None,
    views_share: str = "image",
    with_names: bool = False,
    split: str = "train",
    seed: int = 0,
    epoch: int = 0,
    epochs: int | None = None,
    decoder: str | None = None,
) -> list[Tile]:
    """Returns tiles of the first `count` shuffled samples from `epoch` on. Mixing is off, so each shows one class.

    With `views`, each sample gives a tile for every view in turn.
    """
    unmixed = partial(replace, mixup=0.0, cutmix=0.0)
    recipe, views = recipe and unmixed(recipe), views and list(map(unmixed, views))
    samples: list[tuple[Tile, ...]] = []
    with ForAugLoader(
        pack,
        batch_size=count,
        split=split,
        training=True,
        recipe=recipe,
        views=views,
        views_share=views_share,
        epochs=epochs,
        seed=seed,
        rank=0,
        world_size=1,
        drop_last=False,
        dtype=torch.uint8,
        outputs=("images",),
        decoder=decoder,
    ) as loader:
        loader.set_epoch(epoch)
        planners = loader._recipes.latest.planners
        while len(samples) < count:
            (images,) = next(iter(loader))
            by_view = zip(images if views else [images], planners, strict=True)
            samples += zip(*(_tiles(*view, epoch, with_names) for view in by_view), strict=True)
            epoch += 1
    return [tile for sample in samples[:count] for tile in sample]


def _tiles(images: torch.Tensor, planner: Planner, epoch: int, with_names: bool) -> Iterator[Tile]:
    """Yields the tiles for one view of an epoch's first batch."""
    plan = planner.plan_positions(np.full(len(images), epoch), np.arange(len(images)))
    classes, keys = planner.selection.pack.classes, planner.split.keys
    operations = plan.scene.operations
    assert operations is not None
    for i, pixels in enumerate(images.permute(0, 2, 3, 1).cpu().numpy()):
        source = "original" if plan.is_original[i] else f"on {classes[plan.backgrounds['label'][i]]}"
        details = ", ".join([source, *_changes(operations[i], planner.recipe)])
        if with_names:  # omit the class: it is in the title, and would push the file name off the tile
            details = f"{keys[int(plan.image_rows[i])].partition('/')[2]}\n{details}"
        yield Image.fromarray(pixels), classes[plan.images["label"][i]], details


def _changes(operations: Operations, recipe: Recipe) -> list[str]:
    """Names a sample's operations. Colour jitter counts as one, and is omitted if every sample gets it."""
    names = [_name_of(each) for each in operations]
    if columns := jitter_columns(recipe, len(names)):
        is_news = recipe.color_jitter_prob < 1 and operations["kind"][columns[-1]] != Kind.NOTHING
        names[columns.start : columns.stop] = ["jittered"] if is_news else []
    return [name for name in names if name != "nothing"]


def _name_of(operation: np.void) -> str:
    kind, values = Kind(operation["kind"]), operation["values"]
    if kind == Kind.AFFINE:
        return ["moved", "sheared", "rotated"][np.count_nonzero(values[[1, 3]])]
    return "inverted" if kind == Kind.SOLARISE and not values[0] else _CHANGES.get(kind, kind.name.lower())


def write_grid(tiles: list[Tile], path: str | os.PathLike[str]) -> None:
    save_picture(draw_grid(tiles), path)


def save_picture(picture: Image.Image, path: str | os.PathLike[str]) -> None:
    if Path(path).suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise UsageError(f"cannot write a picture to {path}. Give a name that ends in .png, .jpg or .webp.")
    picture.save(path, quality=90)


def draw_grid(tiles: list[Tile], views: int = 1) -> Image.Image:
    """Lays out the tiles, keeping each sample's `views` in one row."""
    columns = min(len(tiles), max(TILES_IN_A_ROW // views, 1) * views)
    widths = [max(picture.width, _MIN_CELL_WIDTH) for picture, _, _ in tiles[:columns]]
    lefts = list(accumulate((width + _GAP for width in widths), initial=_GAP))
    details = [
        [line for part in detail.splitlines() for line in wrap(part, width // _CHARACTER_WIDTH)]
        for (_, _, detail), width in zip(tiles, cycle(widths))
    ]
    height = 4 + max(tile[0].height + (1 + len(lines)) * _LINE for tile, lines in zip(tiles, details, strict=True))
    sheet = Image.new("RGB", (lefts[-1], -(-len(tiles) // columns) * (height + _GAP) + _GAP), "white")
    font = ImageFont.load_default(12)
    for i, ((picture, title, _), lines) in enumerate(zip(tiles, details, strict=True)):
        row, column = divmod(i, columns)
        cell = Image.new("RGB", (widths[column], height), "white")  # a separate image clips long captions
        cell.paste(picture)
        pen = ImageDraw.Draw(cell)
        pen.text((0, picture.height + 2), title, "black", font)
        for number, line in enumerate(lines, 1):
            pen.text((0, picture.height + 2 + number * _LINE), line, "dimgray", font)
        sheet.paste(cell, (lefts[column], _GAP + row * (height + _GAP)))
    return sheet
