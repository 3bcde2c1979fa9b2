"""The loaders of torchvision's references/classification/train.py, served from a pack."""

from argparse import Namespace
from typing import Any

from torchvision.models import get_weight

from ..loader import ForAugLoader
from ..recipe import Recipe
from .flags import Setting, Settings, build_recipe, crop_share, unsupported
from .scripts import flag_setting, loader_pair, require_flags

__all__ = ["create_loaders"]

_FLAGS = (
    *("train_crop_size", "val_crop_size", "val_resize_size", "interpolation", "auto_augment", "random_erase"),
    *("mixup_alpha", "cutmix_alpha", "ra_sampler", "ra_reps", "weights", "test_only", "workers"),
)


def create_loaders(
    args: Namespace, *, recipe: Recipe | None = None, **options: Any
) -> tuple[ForAugLoader, ForAugLoader]:
    """The training and validation loaders for the pack at `--data-path`. Each data flag is honoured or refused by name.

    `recipe` holds ForAug's own settings, such as `original_prob`, and the flags decide the rest. Smoothing stays in the
    script's loss. ForAugLoader's `seed`, `backgrounds`, `subset`, `weights`, `transform` and `targets` go to the
    training loader, and its `channels_last`, `num_threads`, `prefetch`, `decoder` and `decoder_options` to both.
    `cache_dir` and `storage_options` are for a URL.
    """
    require_flags(args, _FLAGS, "the classification reference of torchvision 0.13 or later")
    if (backend := getattr(args, "backend", "pil")).lower() != "pil":
        raise unsupported(f"--backend {backend}", "Leave it out: the loader's operations are Pillow's.")
    if args.interpolation not in ("bilinear", "bicubic"):
        raise unsupported(f"--interpolation {args.interpolation}", "Give bilinear or bicubic.")
    if args.auto_augment not in (None, "ta_wide"):  # torchvision's "ra" differs from timm's "rand"
        raise unsupported(f"--auto-augment {args.auto_augment}", "Give ta_wide, or leave it out.")

    training = {
        "image_size": flag_setting(args, "--train-crop-size"),
        "crop": Setting("", "random-resized"),
        "interpolation": flag_setting(args, "--interpolation"),
        "flip": Setting("", 0.5),
        "auto_augment": flag_setting(args, "--auto-augment"),
        "erase": flag_setting(args, "--random-erase"),
        "erase_mode": Setting("--random-erase", "const"),
        "mixup": flag_setting(args, "--mixup-alpha"),
        "cutmix": flag_setting(args, "--cutmix-alpha"),
    }
    if repeated := args.distributed and args.ra_sampler:  # the script has no such sampler for one process
        training["repeats"] = flag_setting(args, "--ra-reps")
    validation = _preset_of(args.weights) if args.weights and args.test_only else _validation(args)
    return loader_pair(
        args,
        options,
        train_recipe=build_recipe(training, recipe, training=True),
        val_recipe=build_recipe(validation, None, training=False),
        workers=args.workers,
        repeated_by="--ra-sampler" if repeated else None,
        drop_last=False,
        val_batch_size=args.batch_size,
        val_is_distributed=True,
    )


def _validation(args: Namespace) -> Settings:
    return {
        "image_size": flag_setting(args, "--val-crop-size"),
        "crop_pct": crop_share(f"--val-resize-size {args.val_resize_size}", args.val_crop_size, args.val_resize_size),
        "interpolation": flag_setting(args, "--interpolation"),
    }


def _preset_of(weights: str) -> Settings:
    """To test published weights, the script takes their own preprocessing in place of its flags."""
    preset, flag = get_weight(weights).transforms(), f"--weights {weights}"
    (crop,), (resize,) = preset.crop_size, preset.resize_size
    values = {"image_size": crop, "interpolation": preset.interpolation.value, "mean": preset.mean, "std": preset.std}
    return {"crop_pct": crop_share(flag, crop, resize)} | {field: Setting(flag, each) for field, each in values.items()}
