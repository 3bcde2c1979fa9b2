"""A ForAugLoader from the arguments of timm's `create_loader`."""

import math
from typing import Any

import timm.data
import torch
from timm.data.distributed_sampler import RepeatAugSampler

from ...decoders import installed_decoders
from ...environment.ranks import launched_ranks
from ...errors import UsageError
from ...loader import ForAugLoader
from ...plan.selection import Selection
from ...recipe import Recipe
from .datasets import PackDataset
from .keywords import bind, unsupported
from .recipes import recipe_for

_HONOURED = (
    *("dataset", "input_size", "batch_size", "is_training", "no_aug", "re_prob", "re_mode", "re_count"),
    *("train_crop_mode", "scale", "ratio", "hflip", "vflip", "color_jitter", "auto_augment", "num_aug_repeats"),
    *("interpolation", "mean", "std", "num_workers", "distributed", "crop_pct", "crop_mode", "collate_fn", "fp16"),
    *("img_dtype", "device", "use_prefetcher"),
    # These change no data: they tune timm's worker processes, or seed `input_size_choices`, which is refused.
    *("pin_memory", "use_multi_epochs_loader", "persistent_workers", "worker_seeding", "batch_choice_seed"),
)
_PASSED_ON = ("subset", "weights", "channels_last", "num_threads", "prefetch", "decoder", "decoder_options")


def create_loader(*args: Any, epochs: int | None = None, recipe: Recipe | None = None, **kwargs: Any) -> ForAugLoader:
    """Takes the arguments of `timm.data.create_loader`, and honours each or refuses it by name.

    `epochs` is the length of the training. `recipe` holds ForAug's own settings, such as `original_prob`, and timm's
    keywords decide the rest. ForAugLoader's `subset`, `weights`, `channels_last`, `num_threads`, `prefetch`, `decoder`
    and `decoder_options` are passed on.
    """
    options = {name: kwargs.pop(name) for name in _PASSED_ON if name in kwargs}
    given, passed = bind(timm.data.create_loader, _HONOURED, args, kwargs)
    dataset, training, mixer = given["dataset"], bool(given["is_training"]), given["collate_fn"]
    if not isinstance(dataset, PackDataset):
        raise UsageError(f"dataset is a {type(dataset).__name__}. Take create_dataset from {__package__} too.")
    recipe = recipe_for(given, recipe)

    classes = dataset.class_groups()
    if mixer:  # its soft labels are as wide as the model's head
        if mixer.num_classes < len(classes):
            raise unsupported("num_classes", mixer.num_classes, f"The dataset has {len(classes)} labels.")
        classes += [()] * (mixer.num_classes - len(classes))
    if training and given["distributed"]:
        images = len(Selection(dataset.pack, dataset.split, classes=classes, subset=options.get("subset")))
        options["epoch_size"] = _epoch_size(images, given["num_aug_repeats"])
    if "num_workers" in passed and given["num_workers"]:
        options.setdefault("num_threads", given["num_workers"])
    options.setdefault("decoder", installed_decoders()[0])
    if given["use_prefetcher"]:
        options["dtype"] = torch.float16 if given["fp16"] else given["img_dtype"] or torch.float32
    else:
        options["device"] = "cpu"
    if "device" in passed:  # even without the prefetcher, since the script would move the batch there next
        options["device"] = given["device"]

    loader = ForAugLoader(
        dataset.pack.path,
        split=dataset.split,
        classes=classes,
        seed=dataset.seed,
        batch_size=given["batch_size"],
        training=training,
        recipe=recipe,
        epochs=epochs,
        world_size=None if given["distributed"] else 1,
        **options,
    )
    loader.mixup_enabled = bool(mixer and mixer.mixup_enabled)
    return loader


def _epoch_size(images: int, repeats: float) -> int:
    """timm's distributed samplers pad or round an epoch, and its schedules count the steps."""
    ranks = launched_ranks()[1]
    per_rank = (
        len(RepeatAugSampler(range(images), ranks, 0, num_repeats=repeats)) if repeats else math.ceil(images / ranks)
    )
    return per_rank * ranks
