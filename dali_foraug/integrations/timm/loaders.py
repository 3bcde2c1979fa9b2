"""A ForAugLoader from the arguments of timm's `create_loader`."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import timm.data
import torch

from ..._engine.plan.selection import Selection
from ..._support.environment.ranks import launched_ranks
from ...errors import UsageError
from ...loader import ForAugLoader
from ...recipe import Recipe
from ..flags import check_fills_a_step, sampler_epoch_size, unsupported
from .datasets import PackDataset, filenames_of
from .keywords import bind, flag_for
from .recipes import recipe_for
from .sizes import SCHEDULE_KEYWORDS, follow_schedule, scheduled_batch_size

_HONOURED = (
    *("dataset", "input_size", "batch_size", "is_training", "no_aug", "re_prob", "re_mode", "re_count"),
    *("train_crop_mode", "scale", "ratio", "hflip", "vflip", "color_jitter", "auto_augment", "num_aug_repeats"),
    *("interpolation", "mean", "std", "num_workers", "distributed", "crop_pct", "crop_mode", "collate_fn", "fp16"),
    *("img_dtype", "device", "use_prefetcher", "color_jitter_prob", "grayscale_prob", "gaussian_blur_prob"),
    # These do not affect the data: they tune timm's workers, or set a seed that only `input_size_choices` uses.
    *("pin_memory", "use_multi_epochs_loader", "persistent_workers", "worker_seeding", "batch_choice_seed"),
)
_NEED_A_PACK = ("backgrounds", "subset", "weights", "transform", "targets")
_PASSED_ON = (*_NEED_A_PACK, "channels_last", "num_threads", "prefetch", "decoder", "decoder_options")


def create_loader(
    dataset: Any, *args: Any, epochs: int | None = None, recipe: Recipe | None = None, **kwargs: Any
) -> Any:
    """Takes the arguments of `timm.data.create_loader`, and honours each or refuses it by name.

    `epochs` is the length of the training. `recipe` holds ForAug's own settings, such as `original_prob`, and timm's
    keywords decide the rest. ForAugLoader's `backgrounds`, `subset`, `weights`, `transform`, `targets`,
    `channels_last`, `num_threads`, `prefetch`, `decoder` and `decoder_options` are passed on. It returns a ForAugLoader
    for a pack, and timm's own loader for any other dataset.
    """
    options = {name: kwargs.pop(name) for name in _PASSED_ON if name in kwargs}
    if not isinstance(getattr(dataset, "dataset", dataset), PackDataset):  # --aug-splits wraps the dataset
        _note_timms_loader(options | {"recipe": recipe})
        return timm.data.create_loader(dataset, *args, **kwargs)
    has_schedule = kwargs.get("input_size_choices") is not None
    honoured = (*_HONOURED, *SCHEDULE_KEYWORDS) if has_schedule else _HONOURED
    given, passed = bind(timm.data.create_loader, honoured, (dataset, *args), kwargs)
    training, mixer = bool(given["is_training"]), given["collate_fn"]
    if not isinstance(dataset, PackDataset):
        raise unsupported(f"a pack's dataset inside {type(dataset).__name__}", "Pass what create_dataset returned.")
    batch_size, batch_flag = given["batch_size"], flag_for("batch_size", given["batch_size"])
    if has_schedule:
        batch_size, batch_flag = scheduled_batch_size(given)
        if isinstance(side := given["input_size"], int):  # with no_aug, timm squashes to a scheduled size, a pair
            given["input_size"] = side, side
    recipe = recipe_for(given, recipe)

    classes = dataset.class_groups()
    if options.get("targets") is not None:
        if recipe.label_smoothing:
            flag = flag_for("label_smoothing", recipe.label_smoothing)
            raise unsupported(f"{flag} with targets=", "Give 0, and smooth the targets yourself.")
    elif mixer:  # the mixer's soft labels are as wide as the model's head
        if mixer.num_classes < len(classes):
            raise unsupported(flag_for("num_classes", mixer.num_classes), f"The dataset has {len(classes)} labels.")
        classes += [()] * (mixer.num_classes - len(classes))
    if training:
        samples = len(Selection(dataset.pack, dataset.split, classes=classes, subset=options.get("subset")))
        ranks = launched_ranks()[1] if given["distributed"] else 1
        if given["distributed"]:  # match timm's epoch length, since its schedules count steps
            samples = sampler_epoch_size(samples, ranks, repeated=bool(given["num_aug_repeats"]))
            options["epoch_size"] = samples
        if (steps := given.get("num_batches")) is not None:
            options["epoch_size"] = samples = steps * batch_size * ranks
        check_fills_a_step(batch_flag, batch_size, samples, ranks)
    if "num_workers" in passed and given["num_workers"]:
        options.setdefault("num_threads", given["num_workers"])
    if given["use_prefetcher"]:
        options["dtype"] = torch.float16 if given["fp16"] else given["img_dtype"] or torch.float32
    else:
        options["device"] = "cpu"
    if "device" in passed:  # even without the prefetcher, since the script would move the batch there next
        options["device"] = given["device"]

    loader = ForAugLoader(
        dataset.pack,
        split=dataset.split,
        classes=classes,
        seed=dataset.seed,
        batch_size=batch_size,
        training=training,
        recipe=recipe,
        epochs=epochs,
        world_size=None if given["distributed"] else 1,
        **options,
    )
    if training:
        dataset.training_loaders.add(loader)
    if has_schedule:
        follow_schedule(loader, given)
    loader.mixup_enabled &= bool(mixer and mixer.mixup_enabled)
    vars(loader.dataset)["filenames"] = partial(filenames_of, loader.dataset.keys)  # inference.py asks for them
    return loader


def _note_timms_loader(options: Mapping[str, Any]) -> None:
    """Warns that ForAug's keywords are unused, so one script can run a baseline. Refuses those that need a pack."""
    unused = [name for name, value in options.items() if value is not None]
    for name in _NEED_A_PACK:
        if name in unused:
            raise UsageError(f"{name}= needs a pack, and this dataset is timm's own. Give a pack, or leave it out.")
    logging.getLogger("dali_foraug").warning(
        "The dataset is no pack, so timm's own loader serves it, without ForAug%s.",
        f" and without {', '.join(f'{name}=' for name in unused)}" if unused else "",
    )
