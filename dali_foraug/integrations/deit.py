"""The loaders of DeiT's main.py, served from a pack."""

from argparse import Namespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine.feed.outputs import Targets
from ..loader import ForAugLoader
from ..recipe import Recipe
from .flags import Setting, Settings, build_recipe, crop_share, timm_colours, unsupported
from .scripts import flag_setting, loader_pair, require_flags

__all__ = ["create_loaders"]

_FLAGS = (
    *("data_set", "input_size", "aa", "color_jitter", "train_interpolation", "reprob", "remode", "recount"),
    *("ThreeAugment", "src", "repeated_aug", "eval_crop_ratio", "dist_eval", "num_workers", "seed"),
)


def create_loaders(
    args: Namespace, *, recipe: Recipe | None = None, **options: Any
) -> tuple[ForAugLoader, ForAugLoader]:
    """The training and validation loaders for the pack at `--data-path`. Each data flag is honoured or refused by name.

    `recipe` holds ForAug's own settings, such as `original_prob`, and the flags decide the rest. Mixing and smoothing
    stay in the script's loop. ForAugLoader's `seed`, `backgrounds`, `subset`, `weights`, `transform` and `targets` go
    to the training loader, and its `channels_last`, `num_threads`, `prefetch`, `decoder` and `decoder_options` to both.
    `cache_dir` and `storage_options` are for a URL.
    """
    require_flags(args, _FLAGS, "DeiT's main.py, in a version that has DeiT III")
    if args.data_set != "IMNET":
        raise unsupported(f"--data-set {args.data_set}", "Leave it out: the pack decides the images and the classes.")
    size = flag_setting(args, "--input-size")
    if size.value <= 32:
        raise unsupported(size.flag, "At 32 or less, DeiT crops the images without resizing them. Give a larger size.")

    training = {
        "image_size": size,
        "flip": Setting("", 0.5),
        **(_three_augment(args) if args.ThreeAugment else _timm_transform(args)),
    }
    repeated_by = "--repeated-aug, which is on without --no-repeated-aug"
    if repeated := args.distributed and args.repeated_aug:  # the script has no such sampler for one process
        training["repeats"] = Setting(repeated_by, 3)
    resize = int(size.value / args.eval_crop_ratio)
    crop_pct = crop_share(f"--eval-crop-ratio {args.eval_crop_ratio}", size.value, resize)
    train, val = loader_pair(
        args,
        options,
        train_recipe=build_recipe(training, recipe, training=True),
        val_recipe=build_recipe({"image_size": size, "crop_pct": crop_pct}, None, training=False),
        workers=args.num_workers,
        repeated_by=repeated_by if repeated else None,
        drop_last=True,
        val_batch_size=int(1.5 * args.batch_size),
        val_is_distributed=args.dist_eval,
    )
    if (targets := options.get("targets")) is not None:
        _check_loop_takes(Targets(targets, len(train.dataset)).of(np.array([0])), args)
    return train, val


def _check_loop_takes(rows: NDArray[Any], args: Namespace) -> None:
    """Refuses mixing and smoothing unless targets are class indices: the script would truncate fractions."""
    if rows.ndim == 1 and rows.dtype == np.int64:
        return
    for flag in ("--mixup", "--cutmix", "--cutmix-minmax", "--smoothing"):
        if value := getattr(args, flag.removeprefix("--").replace("-", "_"), None):
            raise unsupported(
                f"{flag} {value} with these targets=",
                "The script's loop needs class numbers for it. Give --mixup 0 --cutmix 0 --smoothing 0, and no "
                "--cutmix-minmax.",
            )


def _three_augment(args: Namespace) -> Settings:
    """DeiT III's transform, which is always bicubic and has no policy and no erasing."""
    jitter = flag_setting(args, "--color-jitter")
    return {
        "crop": Setting("--src", "simple" if args.src else "random-resized"),
        "three_augment": Setting("--ThreeAugment", True),
        "color_jitter": Setting(jitter.flag, jitter.value or 0.0),
    }


def _timm_transform(args: Namespace) -> Settings:
    return {
        "crop": Setting("", "random-resized"),
        "interpolation": flag_setting(args, "--train-interpolation"),
        **timm_colours(flag_setting(args, "--aa"), flag_setting(args, "--color-jitter")),
        "erase": flag_setting(args, "--reprob"),
        "erase_mode": Setting(f"--remode {args.remode}", (args.remode or "const").lower()),
        "erase_count": flag_setting(args, "--recount"),
    }
