"""Readies a model to be measured, and settles the input that it is served."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ..._support.messages import first_line
from ..._support.options import option
from ...errors import UsageError
from ...recipe import Recipe

INPUT_FIELDS = ("image_size", "mean", "std")


def input_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """What timm's `pretrained_cfg` says of the `INPUT_FIELDS`."""
    found = {name: tuple(config[name]) for name in ("mean", "std") if name in config}
    if "input_size" in config:
        height, width = config["input_size"][-2:]
        found["image_size"] = height if height == width else (height, width)
    return found


def recipe_for(config: Mapping[str, Any], is_current: bool, **given: Any) -> Recipe:
    """The recipe of the same-class condition, for a model with this `pretrained_cfg`.

    Training leaves that config as it was. So unless it `is_current`, it counts only where the loader's default agrees.
    """
    defaults, timms = Recipe.evaluation(), input_of(config)
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        try:
            Recipe(**{name: value})
        except UsageError as error:
            raise UsageError(option(name) + str(error).removeprefix(name)) from None
    doubts = [name for name in timms if name not in given and timms[name] != getattr(defaults, name)]
    if config.get("fixed_input_size") and "image_size" in doubts:  # the model would fail on a wrong size
        doubts.remove("image_size")
    if doubts and not is_current:

        def options(values: Mapping[str, Any]) -> str:
            named = [option(name, values[name]) for name in doubts]
            return (" " if named[0].startswith("--") else ", ").join(named)

        raise UsageError(
            "the model does not record the input that it was trained on, and timm's default is not the loader's. "
            f"For timm's, give {options(timms)}. For the loader's, give {options(vars(defaults))}."
        )
    sized = Recipe(**timms | given)
    return Recipe.evaluation(
        original_prob=0.0,
        order="crop-paste",
        background="same-class",
        # The blur's sigma is in output pixels here, so it must shrink with the image or it would erase small objects.
        feather=defaults.feather * min(sized.output_size) / min(defaults.output_size),
        **{name: getattr(sized, name) for name in INPUT_FIELDS},
    )


def unwrapped(model: nn.Module) -> nn.Module:
    """Unwraps DDP, which would wait for the other ranks at each pass, and torch.compile, which would skip hooks."""
    inner = (
        model.module if isinstance(model, nn.parallel.DistributedDataParallel) else getattr(model, "_orig_mod", None)
    )
    return model if inner is None else unwrapped(inner)


def count_outputs(model: nn.Module, probe: torch.Tensor) -> int:
    try:
        with torch.no_grad():
            logits = model(probe)
    except (AssertionError, RuntimeError) as error:
        raise UsageError(
            f"the model fails on input of shape {tuple(probe.shape)}: {first_line(error)}. "
            f"Give the {option('image_size')} that it was trained with."
        ) from error
    if not isinstance(logits, torch.Tensor) or logits.ndim != 2:
        raise UsageError("the model does not return an N×classes tensor. Wrap it in a module that returns its logits.")
    return logits.shape[1]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.inference_mode(False):  # attribution needs gradients, even inside a validation hook
            yield
    finally:
        for module, training in modes.items():
            module.training = training
