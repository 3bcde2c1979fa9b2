"""The recipe that does what timm's transforms and mixing would do."""

import math
from collections.abc import Mapping
from typing import Any

from timm.data import DEFAULT_CROP_PCT, FastCollateMixup

from ...recipe import Recipe
from ..flags import Setting, Settings, build_recipe, crop_share, timm_colours, unsupported
from .keywords import flag_for

Arguments = Mapping[str, Any]  # create_loader's arguments, by name
_CHANCES = ("color_jitter_prob", "grayscale_prob", "gaussian_blur_prob")  # Recipe has the same names and order


def recipe_for(given: Arguments, foraug: Recipe | None) -> Recipe:
    """`foraug` gives the recombination, and timm's arguments everything after it."""
    training = bool(given["is_training"])
    transforms = _evaluation if not training else _no_augmentation if given["no_aug"] else _augmentation
    settings = _pixels(given) | transforms(given) | _mixing(given["collate_fn"])
    if training and (repeats := given["num_aug_repeats"]):
        settings["repeats"] = _setting(given, "num_aug_repeats", int(repeats) if repeats == int(repeats) else repeats)
    # no_aug overrides every other augmentation in timm too.
    return build_recipe(settings, foraug, training=training, recombine=transforms is not _no_augmentation)


def _setting(given: Arguments, keyword: str, value: Any = None) -> Setting:
    """A Setting attributed to `keyword`. Its value is `value` if given, or else the keyword's value."""
    return Setting(flag_for(keyword, given[keyword]), given[keyword] if value is None else value)


def _pixels(given: Arguments) -> Settings:
    size = given["input_size"]
    if isinstance(size, tuple | list):
        if len(size) == 3 and size[0] != 3:
            raise unsupported(flag_for("input_size", size, "--input-size or --in-chans"), "Images have 3 channels.")
        size = size[-2:]
    return {
        "image_size": _setting(given, "input_size", size),
        **{name: _setting(given, name) for name in ("mean", "std")},
    }


def _evaluation(given: Arguments) -> Settings:
    if (mode := given["crop_mode"] or "center") not in ("center", "squash"):
        raise unsupported(flag_for("crop_mode", mode), "Give 'center' or 'squash'.")
    # timm rounds the resized sides down, even where a quotient such as 192 / (192 / 236) falls just short of a whole
    # number. A recipe does not, so it gets the `crop_pct` that reproduces timm's sides.
    size, crop_pct = given["input_size"], given["crop_pct"] or DEFAULT_CROP_PCT
    sides = size[-2:] if isinstance(size, tuple | list) else [size]
    flag = flag_for("crop_pct", crop_pct, "--crop-pct, or the model's default for it")
    shares = (crop_share(flag, side, math.floor(side / crop_pct)) for side in sides)
    return {
        "crop": _setting(given, "crop_mode", mode),
        "crop_pct": min(shares, key=lambda share: share.value),
        "interpolation": _setting(given, "interpolation"),
    }


def _no_augmentation(given: Arguments) -> Settings:
    return {
        "crop": _setting(given, "no_aug", "squash" if isinstance(given["input_size"], tuple | list) else "center"),
        "interpolation": _setting(given, "interpolation", "bilinear" if given["interpolation"] == "random" else None),
    }


def _augmentation(given: Arguments) -> Settings:
    if given["train_crop_mode"] not in (None, "", "rrc"):
        raise unsupported(flag_for("train_crop_mode", given["train_crop_mode"]), "Give 'rrc'.")
    jitter, interpolation = given["color_jitter"], given["interpolation"]
    if isinstance(jitter, tuple | list) and len(jitter) == 3:
        jitter = (*jitter, 0)  # no hue
    return {
        "crop": _setting(given, "train_crop_mode", "random-resized"),
        "crop_scale": _setting(given, "scale", given["scale"] or Recipe.crop_scale),
        "crop_ratio": _setting(given, "ratio", given["ratio"] or Recipe.crop_ratio),
        "interpolation": Setting(flag_for("interpolation", interpolation, "--train-interpolation"), interpolation),
        "flip": _setting(given, "hflip"),
        "vertical_flip": _setting(given, "vflip"),
        **timm_colours(_setting(given, "auto_augment"), _setting(given, "color_jitter", jitter)),
        **{name: _setting(given, name) for name in _CHANCES if given[name] is not None},
        "erase": _setting(given, "re_prob"),
        "erase_mode": _setting(given, "re_mode", (given["re_mode"] or "const").lower()),
        "erase_count": _setting(given, "re_count"),
    }


def _mixing(mixer: Any) -> Settings:
    if mixer is None:
        return {}
    if type(mixer) is not FastCollateMixup:
        raise unsupported(flag_for("collate_fn", mixer), "Give a FastCollateMixup, or None.")
    for name, default in {"mode": "batch", "cutmix_minmax": None, "correct_lam": True, "multi_label": False}.items():
        if (value := getattr(mixer, name, default)) != default:
            raise unsupported(flag_for(name, value), "With --no-prefetcher, the script mixes the batches itself.")
    attributes = {
        "mixup": "mixup_alpha",
        "cutmix": "cutmix_alpha",
        "mixup_prob": "mix_prob",
        "mixup_switch_prob": "switch_prob",
        "label_smoothing": "label_smoothing",
    }
    return {field: _setting(vars(mixer), name) for field, name in attributes.items()}
