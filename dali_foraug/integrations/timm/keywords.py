"""Binds arguments with the installed timm's signature, so that no keyword of any release is silently ignored."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..._support.messages import brief
from ..flags import unsupported

# Keywords whose flag in train.py, validate.py or inference.py is not the keyword with dashes. None means no flag.
_FLAGS = {
    "name": "--dataset",
    "download": "--dataset-download",
    "trust_remote_code": "--dataset-trust-remote-code",
    "load_bytes": "--tf-preprocessing",
    "num_samples": "--train-num-samples, --val-num-samples or --num-samples",
    "repeats": "--epoch-repeats",
    "input_img_mode": "--input-img-mode or --in-chans",
    "input_size": "--input-size or --img-size",
    "re_prob": "--reprob",
    "re_mode": "--remode",
    "re_count": "--recount",
    "re_split": "--resplit",
    "auto_augment": "--aa",
    "num_aug_repeats": "--aug-repeats",
    "num_aug_splits": "--aug-splits",
    "input_size_choices": "--train-img-sizes",
    "batch_size_choices": "--train-batch-sizes",
    "batch_choice_weights": "--train-size-probs",
    "batch_choice_schedule": "--train-size-schedule",
    "batch_schedule_epochs": "--train-size-schedule",
    "batch_schedule_spread": "--train-size-schedule-spread",
    "batch_schedule_random_mix": "--train-size-random-mix",
    "num_batches": "--train-batches-per-epoch",
    "collate_fn": None,
    # FastCollateMixup's keywords.
    "mixup_alpha": "--mixup",
    "cutmix_alpha": "--cutmix",
    "mix_prob": "--mixup-prob",
    "switch_prob": "--mixup-switch-prob",
    "mode": "--mixup-mode",
    "label_smoothing": "--smoothing",
    "correct_lam": None,
}


def bind(
    function: Callable[..., Any], honoured: Collection[str], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """Returns all arguments by name, and the names passed. An argument outside `honoured` must have its default."""
    signature = inspect.signature(function)
    passed = signature.bind(*args, **kwargs).arguments
    passed |= passed.pop("kwargs", {})  # timm hands these to its readers, unless they are None
    defaults = {name: each.default for name, each in signature.parameters.items() if name != "kwargs"}
    defaults["name"] = ""  # create_dataset's name for a plain folder
    for name, value in passed.items():
        if name not in honoured and value is not None and value != defaults.get(name):
            raise unsupported(flag_for(name, value), "Leave it at its default.")
    return defaults | passed, set(passed)


def flag_for(keyword: str, value: Any, flag: str | None = None) -> str:
    """Names both the flag and the keyword for an error message, since other programs call timm without flags."""
    flag = flag or _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")
    return f"{flag} (timm's {keyword}={brief(value)})" if flag else f"timm's {keyword}={brief(value)}"
