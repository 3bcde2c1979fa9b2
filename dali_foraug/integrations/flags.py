"""Turns a training script's flags into a recipe and an epoch length. Errors name the offending flag."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from .._engine.plan.sharing import CHOOSING_FIELDS, PASTING_FIELDS
from ..errors import UsageError
from ..recipe import Recipe, recipe_or_default

# The recipe's recombination fields, for which no script has a flag.
_FORAUG_FIELDS = (*CHOOSING_FIELDS, *PASTING_FIELDS, "order", "min_visible", "per_class")
REPEATED_EPOCH_MULTIPLE = 256
URL_OPTIONS = ("cache_dir", "storage_options")  # in the order that `open_packs` takes them


class Setting(NamedTuple):
    """The value of one of the recipe's fields."""

    flag: str  # the flag as the user gave it, for error messages
    value: Any
    remedy: str = ""  # replaces the recipe's own advice for an invalid value, where that would not suit the flag


Settings = dict[str, Setting]


def unsupported(flag: str, remedy: str) -> UsageError:
    return UsageError(f"ForAug's loader cannot honour {flag}. {remedy}")


def build_recipe(
    settings: Mapping[str, Setting], foraug: Recipe | None, *, training: bool, recombine: bool = True
) -> Recipe:
    """Takes the recombination from `foraug` and all later steps from `settings`. Steps not in `settings` are off."""
    for field, (flag, value, remedy) in settings.items():
        try:
            Recipe(**{field: value})
        except UsageError as error:
            raise unsupported(flag, remedy or f"Give {str(error).partition(' is not valid: give ')[2]}") from None
    own = asdict(recipe_or_default(foraug, training))
    recombination = {field: own[field] for field in _FORAUG_FIELDS} if recombine else {}
    recipe = Recipe.evaluation(**recombination, **{field: setting.value for field, setting in settings.items()})

    untouched = [asdict(each) for each in (recipe, Recipe(), recipe_or_default(None, training))]
    for field, value in own.items():
        if field not in _FORAUG_FIELDS and all(value != each[field] for each in untouched):
            raise UsageError(
                f"the recipe has {field}={value!r}, but the script's flags decide that, and give "
                f"{getattr(recipe, field)!r}. Leave it out of the recipe."
            )
    return recipe


def crop_share(flag: str, crop: int, resize: int) -> Setting:
    """The `crop_pct` of a resize to `resize` pixels and a centre crop of `crop`."""
    remedy = f"It resizes to {resize} pixels for a crop of {crop}. The crop must be 0.25 to 1 times the resized side"
    padding = ", since the loader does not pad with black" if resize < crop else ""
    return Setting(flag, crop / max(resize, 1), f"{remedy}{padding}.")


def timm_colours(policy: Setting, jitter: Setting) -> Settings:
    """In timm's transform, any policy other than "3a" replaces colour jitter."""
    strength = 0.0 if policy.value and "3a" not in policy.value else jitter.value or 0.0
    policies = "Give '3a', or 'rand' with any of m, n (up to 16), p, mstd, mmax and inc, as in 'rand-m9-mstd0.5-inc1'."
    return {
        "auto_augment": Setting(policy.flag, policy.value or None, policies),
        "color_jitter": Setting(jitter.flag, strength),
    }


def sampler_epoch_size(images: int, ranks: int, *, repeated: bool) -> int:
    """The number of samples per epoch, over all ranks, that the scripts' samplers give.

    torch's DistributedSampler pads until the ranks have equal shares. The repeated-augmentation samplers of timm, DeiT
    and torchvision round down instead. If rounding down would leave no samples, timm's sampler pads too.
    """
    rounded = images - images % REPEATED_EPOCH_MULTIPLE
    return rounded - rounded % ranks if repeated and rounded else images + -images % ranks


def check_fills_a_step(batch_flag: str, batch_size: int, samples: int, ranks: int) -> None:
    """Refuses an epoch with no full batch, since a script that drops the last, short batch would take no step."""
    if batch_size * ranks > samples:
        raise unsupported(batch_flag, f"An epoch has only {samples // ranks} images for each of {ranks} rank(s).")
