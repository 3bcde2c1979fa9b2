"""The recipe that does what timm's transforms and mixing would do."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from timm.data import DEFAULT_CROP_PCT, FastCollateMixup

from ...errors import UsageError
from ...recipe import Recipe, recipe_or_default
from .keywords import unsupported

Arguments = Mapping[str, Any]  # of create_loader
Settings = dict[str, tuple[str, Any]]  # for each field of the recipe: timm's keyword that decides it, and its value

# The fields that timm has no keyword for.
_FORAUG_FIELDS = (
    *("original_prob", "background", "max_infill", "foreground_size", "size_jitter", "size_factor", "bates"),
    *("jut_out", "cell", "feather", "order", "min_visible", "per_class"),
)


def recipe_for(given: Arguments, foraug: Recipe | None) -> Recipe:
    """`foraug` gives the recombination, and timm's arguments everything after it."""
    training = bool(given["is_training"])
    own = asdict(recipe_or_default(foraug, training))
    recombination = {field: own[field] for field in _FORAUG_FIELDS}
    if training and given["no_aug"]:  # which overrides every other augmentation in timm too
        recombination = {}
    transforms = _evaluation if not training else _no_augmentation if given["no_aug"] else _augmentation
    settings = _pixels(given) | transforms(given) | _mixing(given["collate_fn"])
    if training and (repeats := given["num_aug_repeats"]):
        settings["repeats"] = "num_aug_repeats", int(repeats) if repeats == int(repeats) else repeats

    for field, (keyword, value) in settings.items():
        try:
            Recipe(**{field: value})
        except UsageError as error:
            raise unsupported(keyword, given.get(keyword, value), f"As a recipe's field, {error}") from None
    recipe = Recipe.evaluation(**recombination, **{field: value for field, (_, value) in settings.items()})

    untouched = [asdict(each) for each in (recipe, Recipe(), recipe_or_default(None, training))]
    for field, value in own.items():
        if field not in _FORAUG_FIELDS and all(value != each[field] for each in untouched):
            raise UsageError(
                f"the recipe has {field}={value!r}, but timm's keywords decide that, and give "
                f"{getattr(recipe, field)!r}. Leave it out of the recipe, and set it with timm's option."
            )
    return recipe


def _pixels(given: Arguments) -> Settings:
    size = given["input_size"]
    if isinstance(size, tuple | list):
        if len(size) == 3 and size[0] != 3:
            raise unsupported("input_size", size, "Images have 3 channels.")
        size = size[-2:]
    return {"image_size": ("input_size", size), **{name: (name, given[name]) for name in ("mean", "std")}}


def _evaluation(given: Arguments) -> Settings:
    if (mode := given["crop_mode"] or "center") not in ("center", "squash"):
        raise unsupported("crop_mode", mode, "Use 'center' or 'squash'.")
    # timm rounds the resized sides down, even where a quotient such as 192 / (192 / 236) falls just short of a whole
    # number. A recipe does not, so it gets the share that leads to timm's sides.
    size, crop_pct = given["input_size"], given["crop_pct"] or DEFAULT_CROP_PCT
    sides = size[-2:] if isinstance(size, tuple | list) else [size]
    return {
        "crop": ("crop_mode", mode),
        "crop_pct": ("crop_pct", min(side / max(math.floor(side / crop_pct), 1) for side in sides)),
        "interpolation": ("interpolation", given["interpolation"]),
    }


def _no_augmentation(given: Arguments) -> Settings:
    interpolation = given["interpolation"]
    return {
        "crop": ("no_aug", "squash" if isinstance(given["input_size"], tuple | list) else "center"),
        "interpolation": ("interpolation", "bilinear" if interpolation == "random" else interpolation),
    }


def _augmentation(given: Arguments) -> Settings:
    if given["train_crop_mode"] not in (None, "", "rrc"):
        raise unsupported("train_crop_mode", given["train_crop_mode"], "Use 'rrc'.")
    policy, jitter = given["auto_augment"] or None, given["color_jitter"] or 0.0
    if policy and "3a" not in policy:  # timm's rule
        jitter = 0.0
    elif isinstance(jitter, tuple | list) and list(jitter) in ([jitter[0]] * 3, [jitter[0]] * 3 + [0]):
        jitter = jitter[0]
    return {
        "crop": ("train_crop_mode", "random-resized"),
        "crop_scale": ("scale", given["scale"] or Recipe.crop_scale),
        "crop_ratio": ("ratio", given["ratio"] or Recipe.crop_ratio),
        "interpolation": ("interpolation", given["interpolation"]),
        "flip": ("hflip", given["hflip"]),
        "vertical_flip": ("vflip", given["vflip"]),
        "auto_augment": ("auto_augment", policy),
        "color_jitter": ("color_jitter", jitter),
        "erase": ("re_prob", given["re_prob"]),
        "erase_mode": ("re_mode", (given["re_mode"] or "const").lower()),
        "erase_count": ("re_count", given["re_count"]),
    }


def _mixing(mixer: Any) -> Settings:
    if mixer is None:
        return {}
    if type(mixer) is not FastCollateMixup:
        raise unsupported("collate_fn", mixer, "Give a FastCollateMixup, or None.")
    for name, default in {"mode": "batch", "cutmix_minmax": None, "correct_lam": True, "multi_label": False}.items():
        if (value := getattr(mixer, name, default)) != default:
            raise unsupported(f"mixup {name}", value, "With --no-prefetcher, the script mixes the batches itself.")
    attributes = {
        "mixup": "mixup_alpha",
        "cutmix": "cutmix_alpha",
        "mixup_prob": "mix_prob",
        "mixup_switch_prob": "switch_prob",
        "label_smoothing": "label_smoothing",
    }
    return {field: (name, getattr(mixer, name)) for field, name in attributes.items()}
