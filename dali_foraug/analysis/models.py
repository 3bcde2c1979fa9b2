"""Builds timm models for `bias` and `compare`."""

import argparse
import logging
import pickle
from pathlib import Path
from typing import Any

import torch

from .._support.messages import first_line
from ..errors import SetupError, UsageError, require
from ..recipe import Recipe

log = logging.getLogger("dali_foraug")

_INPUT_FIELDS = ("image_size", "mean", "std")
_DEEPEST_STATE = 8
ImageSize = int | tuple[int, int]


def load_model(
    name: str, checkpoint: Path | None = None, image_size: ImageSize | None = None, normalisation_given: bool = False
) -> torch.nn.Module:
    """The model with its published weights, or with a checkpoint's, whose head may be of any size.

    If the checkpoint holds a loader's state, the model's `pretrained_cfg` gets that recipe's size and normalisation.
    """
    _check_name(name)
    weights, recipe = _read_checkpoint(checkpoint) if checkpoint else (None, None)
    if recipe and not image_size:
        image_size = recipe.image_size
    options: dict[str, Any] = {}
    if weights is not None or image_size:
        blank = blank_model(name)
        config = blank.pretrained_cfg
        if image_size and config.get("fixed_input_size"):
            options["img_size"] = image_size
        if weights is not None:
            weights = _without_prefix(weights, next(iter(blank.state_dict())))
            head = config.get("classifier")
            head = weights.get(f"{head[0] if isinstance(head, tuple | list) else head}.weight")
            if head is not None:
                options["num_classes"] = len(head)
    model = create_model(
        name, "Check the name, or give weights with --checkpoint.", pretrained=weights is None, **options
    )
    if weights is not None:
        expected = model.state_dict()
        unfit = [key for key in expected if key not in weights or weights[key].shape != expected[key].shape]
        if unfit := unfit + [key for key in weights if key not in expected]:
            raise UsageError(
                f"{checkpoint} does not fit {name}: {len(unfit)} weights are missing, extra or of another shape, "
                f"such as {unfit[0]!r}. Give the --model and --image-size that it was trained with."
            )
        model.load_state_dict(weights)
    if recipe:
        model.pretrained_cfg.update(input_size=(3, *recipe.output_size), mean=recipe.mean, std=recipe.std)
    elif checkpoint and not normalisation_given:
        _warn_of_other_normalisation(checkpoint, model.pretrained_cfg)
    return model.eval()


def _warn_of_other_normalisation(checkpoint: Path, config: dict[str, Any]) -> None:
    ours = Recipe()
    if (tuple(config.get("mean", ours.mean)), tuple(config.get("std", ours.std))) != (ours.mean, ours.std):
        log.warning(
            "%s does not say how its images were normalised, so timm's values are used. If it was trained with "
            "Recipe's defaults, give --mean %s %s %s --std %s %s %s.",
            *(checkpoint, *ours.mean, *ours.std),
        )


def blank_model(name: str) -> Any:
    """Builds the model on the meta device, without weights, to read its layer names and `pretrained_cfg`."""
    _check_name(name)
    with torch.device("meta"):
        return create_model(name, "Check the name.", pretrained=False)


def create_model(name: str, remedy: str, **options: Any) -> Any:
    timm = require("timm", "analysis")
    try:
        return timm.create_model(name, **options)
    except Exception as error:  # timm, the hub client and its HTTP library share no base class
        raise SetupError(f"cannot load {name}: {first_line(error)}. {remedy}") from error


def _check_name(name: str) -> None:
    timm = require("timm", "analysis")
    try:
        source, architecture = timm.models.parse_model_name(name)
    except (AssertionError, ValueError):  # the prefix before a colon is not a source that timm knows
        source, architecture = None, name
    if not source and not timm.is_model(architecture):
        raise UsageError(f"timm has no model named {name!r}. See timm.list_models() for the names.")


def _read_checkpoint(path: Path) -> tuple[dict[str, torch.Tensor], Recipe | None]:
    if not path.is_file():
        raise UsageError(f"there is no checkpoint at {path}. Check the path.")
    torch.serialization.add_safe_globals([argparse.Namespace])  # timm and DeiT save their arguments
    try:
        if path.suffix == ".safetensors":
            saved = require("safetensors.torch", "analysis").load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{path} is not a checkpoint of plain weights, and loading anything else could run code. "
            "Save one with torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:  # a damaged file fails in many ways
        raise UsageError(f"cannot read {path} as a checkpoint ({type(error).__name__}). Save it again.") from error
    if isinstance(saved, dict):
        for weights in saved.get("state_dict"), saved.get("model"), saved:
            if isinstance(weights, dict) and weights and all(isinstance(w, torch.Tensor) for w in weights.values()):
                return weights, _recipe_in(saved, path)
    raise UsageError(f'{path} holds no weights at its top, nor under "state_dict" or "model". Save a state_dict().')


def _recipe_in(saved: dict[str, Any], path: Path) -> Recipe | None:
    """Reads the input size and normalisation from the first loader state found nested in the checkpoint."""
    level = [saved]
    for _ in range(_DEEPEST_STATE):
        for each in level:
            if isinstance(recipe := each.get("recipe"), dict) and recipe.keys() >= set(_INPUT_FIELDS):
                try:
                    return Recipe(**{name: recipe[name] for name in _INPUT_FIELDS})
                except UsageError as error:
                    raise UsageError(f"{path} holds a damaged recipe: {error}") from None
        values = (value for each in level for value in each.values())
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        level = [item for item in items if isinstance(item, dict)]
    return None


def _without_prefix(weights: dict[str, torch.Tensor], first_key: str) -> dict[str, torch.Tensor]:
    """Strips the prefix that DDP, torch.compile or a Lightning module adds to parameter names."""
    ours = [key for key in weights if f".{key}".endswith(f".{first_key}")]
    prefix = min(ours, key=len, default=first_key).removesuffix(first_key)
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
