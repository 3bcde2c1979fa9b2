"""timm's --train-img-sizes: each batch gets the size that timm's own sampler draws for it."""

from collections.abc import Mapping
from copy import copy
from functools import lru_cache
from typing import Any

import timm.data

from ...errors import UsageError
from ...loader import ForAugLoader
from ...loader.recipes import SizeSchedule
from ...recipe import Recipe
from ..flags import unsupported
from .keywords import flag_for

# The keywords of create_loader that go to timm's sampler, with the sampler's names for them.
_FOR_THE_SAMPLER = {
    "batch_choice_weights": "choice_weights",
    "batch_choice_seed": "seed",
    "batch_choice_schedule": "choice_schedule",
    "batch_schedule_epochs": "schedule_epochs",
    "batch_schedule_spread": "schedule_spread",
    "batch_schedule_random_mix": "schedule_random_mix",
    "num_batches": "num_batches",
}
SCHEDULE_KEYWORDS = ("input_size_choices", "batch_size_choices", *_FOR_THE_SAMPLER)


def scheduled_batch_size(given: Mapping[str, Any]) -> tuple[int, str]:
    """Returns the batch size, which all image sizes must share, and the flag that set it."""
    if not given["is_training"]:
        raise unsupported(_flag(given, "input_size_choices"), "It needs is_training=True.")
    if (steps := given["num_batches"]) is not None and not (isinstance(steps, int) and steps > 0):
        raise unsupported(_flag(given, "num_batches"), "Give a positive whole number.")
    count, batch_sizes = len(_sizes(given)), given["batch_size_choices"]
    if batch_sizes is None:
        return given["batch_size"], _flag(given, "batch_size")
    if len(batch_sizes) != count or len(set(batch_sizes)) != 1:
        remedy = "All of a loader's batches have as many images. Leave it out, and give --batch-size."
        raise unsupported(_flag(given, "batch_size_choices"), remedy)
    return batch_sizes[0], _flag(given, "batch_size_choices")


def follow_schedule(loader: ForAugLoader, given: Mapping[str, Any]) -> None:
    """Makes the loader follow timm's size schedule, and adds the `batch_sampler` that the script reads."""
    sizes, source = _sizes(given), _flag(given, "input_size_choices")
    options = {name: given[keyword] for keyword, name in _FOR_THE_SAMPLER.items()}
    try:
        sampler = timm.data.ScheduledBatchSampler(loader.sampler, [loader.batch_size] * len(sizes), **options)
    except ValueError as error:
        raise unsupported(f"{source} with these --train-size-* flags", f"timm says: {error}") from None
    places, step = range(len(loader.sampler)), loader.batch_size * loader.world_size

    @lru_cache(maxsize=2)
    def choices_in(epoch: int) -> list[int]:
        # A copy, since the loader plans ahead, and setting the sampler's epoch would set the loader's.
        ahead = copy(sampler)
        ahead.sampler = places
        ahead.set_epoch(epoch)
        return [choice for (_, choice), *_ in ahead]

    loader._recipes.follow(SizeSchedule(sizes, lambda at: choices_in(at.epoch)[at.position // step], source))
    vars(loader)["batch_sampler"] = sampler


def _flag(given: Mapping[str, Any], keyword: str) -> str:
    return flag_for(keyword, given[keyword])


def _sizes(given: Mapping[str, Any]) -> list[tuple[int, int]]:
    try:
        sizes = [Recipe(image_size=_without_channels(size)).output_size for size in given["input_size_choices"]]
    except (TypeError, UsageError):
        sizes = []
    if not sizes:
        remedy = "Give one or more sizes that a Recipe takes as image_size, for images of 3 channels."
        raise unsupported(_flag(given, "input_size_choices"), remedy)
    return sizes


def _without_channels(size: Any) -> Any:
    return size[1:] if isinstance(size, tuple | list) and len(size) == 3 and size[0] == 3 else size
