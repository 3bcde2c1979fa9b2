"""`preview`, for Python and the command. Its slow imports wait for the call, so that `--help` is instant."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from difflib import get_close_matches
from inspect import signature
from typing import TYPE_CHECKING, Any

from .._engine.plan.sharing import checked_views
from .._support.checks import flag, number, one_of
from .._support.options import option, recipe_field
from ..errors import UsageError
from ..recipe import Recipe
from ..views import dino, simclr

if TYPE_CHECKING:
    from PIL import Image

    from ..pack import Pack

MAX_TILES = 600
VIEWS = {"dino": dino, "simclr": simclr}
_NO_COLOUR_STEPS: dict[str, Any] = {"auto_augment": None, "three_augment": False} | dict.fromkeys(
    ("color_jitter", "color_jitter_prob", "grayscale_prob", "gaussian_blur_prob", "solarize_prob", "erase"), 0.0
)


def preview(
    pack: "Pack | str | os.PathLike[str]",
    output: str | os.PathLike[str] | None = None,
    *,
    recipe: Recipe | None = None,
    plain: bool = False,
    views: str | Sequence[Recipe] | None = None,
    views_share: str | None = None,
    split: str = "train",
    count: int | None = None,
    seed: int = 0,
    epoch: int = 0,
    epochs: int = 300,
    decoder: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **recipe_fields: Any,
) -> "Image.Image":
    """Returns a labelled grid of what a recipe gives, without mixup and CutMix. A notebook shows it inline.

    Args:
        pack: The pack's folder or URL.
        output: A .png, .jpg or .webp file to write as well.
        recipe: The recipe to start from. By default `Recipe()` for the split "train", and else `Recipe.evaluation()`.
        plain: Turn off the colour steps and erasing, and name each photo.
        views: "dino", "simclr" or a list of recipes, in place of `recipe`. A sample's views are side by side.
        count: How many samples. By default 24, or 6 with views.
        epoch, epochs: Where in the schedule of originals, and its length.
        views_share, split, seed, decoder, cache_dir, storage_options: As for `ForAugLoader`.
        recipe_fields: Changes to the recipe or to each view, such as `bates=-2`.
    """
    from ..pack.reader import as_pack

    _check_names(recipe_fields)
    if views_share and views is None:
        raise UsageError(f"{option('views_share')} needs {option('views')}. Give that too, or drop it.")
    is_preset = recipe is None and isinstance(views, str | None)
    if isinstance(views, str):
        views = VIEWS[one_of(*VIEWS)(option("views"), views)]()
    views_share = views_share or "image"
    starts = checked_views(recipe, views, views_share, split == "train").recipes
    recipes = [replace(each, **recipe_fields) for each in starts]
    if flag(option("plain"), plain):
        if undone := [name for name in recipe_fields if name in _NO_COLOUR_STEPS and getattr(recipes[0], name)]:
            raise UsageError(
                f"{option('plain', True)} turns {undone[0]} off, and {recipe_field(undone[0])} turns it on. "
                "Drop one of them."
            )
        recipes = [replace(each, **_NO_COLOUR_STEPS) for each in recipes]
    count = (6 if views else 24) if count is None else count
    count = number(1, MAX_TILES // len(recipes), whole=True)(option("count"), count)
    epoch = number(0, math.inf, whole=True)(option("epoch"), epoch)

    opened = as_pack(pack, cache_dir, storage_options)
    opened.stage(split, in_job=False)
    # A pack made from ForNet's files alone has no originals, and should preview without extra options.
    if is_preset and "original_prob" not in recipe_fields and not opened.split(split).index["original"]["size"].any():
        recipes = [replace(each, original_prob=0.0) for each in recipes]

    from .sample_grid import captioned, draw_grid, save_picture

    options: dict[str, Any] = {"split": split, "seed": seed, "epoch": epoch, "epochs": epochs, "decoder": decoder}
    options |= {"views": recipes, "views_share": views_share} if views else {"recipe": recipes[0]}
    sheet = draw_grid(captioned(opened, count=count, with_names=plain, **options), len(recipes))
    if output is not None:
        save_picture(sheet, output)
    return sheet


def _check_names(recipe_fields: Mapping[str, Any]) -> None:
    known = [*signature(preview).parameters][:-1] + [each.name for each in fields(Recipe)]
    if unknown := [name for name in recipe_fields if name not in known]:
        close = get_close_matches(unknown[0], known, 1)
        remedy = f"Did you mean {close[0]}?" if close else "See help(preview) and help(Recipe)."
        raise UsageError(f"{unknown[0]} is neither a keyword of preview nor a field of Recipe. {remedy}")
