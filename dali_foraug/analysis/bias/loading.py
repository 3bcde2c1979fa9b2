"""Loads a timm model for the `bias` command, with what its files record of its input and its classes."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ...errors import UsageError, require
from ...recipe import Recipe
from ..models import blank_model, create_model
from .head import IMAGENET_OUTPUTS
from .serving import INPUT_FIELDS, input_of

_DEEPEST_STATE = 8


def load_model(
    name: str, checkpoint: Path | None, classes: int, given: Mapping[str, Any]
) -> tuple[torch.nn.Module, dict[str, Any]]:
    """Returns the model, and `given` completed as keywords of `measure_bias`, for a pack of so many `classes`.

    What the files do not record is left out, so that `measure_bias` refuses it if it has two readings.
    """
    blank = blank_model(name)
    config, options = blank.pretrained_cfg, {}
    weights, saved = _read_checkpoint(checkpoint) if checkpoint else (None, {})
    recorded = input_of(config) if checkpoint is None else _recorded_in(saved, checkpoint)
    head = recorded.pop("head", None)
    if head == "chosen" and not given.keys() & {"head", "label_names"}:
        raise UsageError(
            f"{checkpoint} was trained with its own choice of classes, which it does not list. "
            "Give --label-names FILE, with the class of each output on a line."
        )
    settings = recorded | dict(given)
    if "image_size" in settings and config.get("fixed_input_size") and (checkpoint or "image_size" in given):
        options["img_size"] = settings["image_size"]
    if weights is not None:
        weights = _without_prefix(weights, next(iter(blank.state_dict())))
        layer = config.get("classifier")
        if (last := weights.get(f"{layer[0] if isinstance(layer, tuple | list) else layer}.weight")) is not None:
            options["num_classes"] = len(last)
    remedy = "Check the name, or give weights with --checkpoint."
    model = create_model(name, remedy, pretrained=weights is None, **options)
    if weights is not None:
        expected = model.state_dict()
        unfit = [key for key in expected if key not in weights or weights[key].shape != expected[key].shape]
        if unfit := unfit + [key for key in weights if key not in expected]:
            raise UsageError(
                f"{checkpoint} does not fit {name}: {len(unfit)} weights are missing, extra or of another shape, "
                f"such as {unfit[0]!r}. Give the --model and --image-size that it was trained with."
            )
        model.load_state_dict(weights)
        model.pretrained_cfg.pop("label_names", None)  # they name the outputs of the weights that were replaced

    # One --head serves all the models of a command, so it must not override what one of them records.
    if "label_names" in given:
        return model.eval(), settings
    if model.pretrained_cfg.get("label_names") and given.get("head") != "imagenet":
        settings.pop("head", None)
    elif head in ("pack", "timm") and (model.num_classes == classes or given.get("head") in ("pack", "timm")):
        settings["head"] = head
    elif checkpoint is None and ":" not in name and model.num_classes == IMAGENET_OUTPUTS:  # timm's published weights
        # A pack of as many classes may be ImageNet under other names, such as numbers.
        settings["head"] = given.get("head", "imagenet") if classes == IMAGENET_OUTPUTS else "imagenet"
    return model.eval(), settings


def _read_checkpoint(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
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
                return weights, saved
    raise UsageError(f'{path} holds no weights at its top, nor under "state_dict" or "model". Save a state_dict().')


def _recorded_in(saved: dict[str, Any], path: Path) -> dict[str, Any]:
    """The input and the head, from a loader's state or the arguments of timm's train.py. A head may be "chosen"."""
    recorded: dict[str, Any] = {}
    if state := _loader_state_in(saved):
        try:
            recipe = Recipe(**{name: state["recipe"][name] for name in INPUT_FIELDS})
        except UsageError as error:
            raise UsageError(f"{path} holds a damaged recipe: {error}") from None
        recorded = {name: getattr(recipe, name) for name in INPUT_FIELDS}
        recorded["head"] = "chosen" if state.get("classes") else "pack"
    if isinstance(args := saved.get("args"), argparse.Namespace) and "class_map" in args:
        timm = require("timm", "analysis")
        if timm.is_model(trained := str(saved.get("arch"))):  # its tag decides timm's defaults
            config = timm.data.resolve_data_config(vars(args), blank_model(trained).pretrained_cfg)
            recorded = input_of(config) | recorded
        recorded["head"] = "chosen" if args.class_map or getattr(args, "dataset", None) else "timm"
    return recorded


def _loader_state_in(saved: dict[str, Any]) -> dict[str, Any] | None:
    level = [saved]
    for _ in range(_DEEPEST_STATE):
        for each in level:
            if isinstance(recipe := each.get("recipe"), dict) and recipe.keys() >= set(INPUT_FIELDS):
                return each
        values = (value for each in level for value in each.values())
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        level = [item for item in items if isinstance(item, dict)]
    return None


def _without_prefix(weights: dict[str, torch.Tensor], first_key: str) -> dict[str, torch.Tensor]:
    """Strips the prefix that DDP, torch.compile or a Lightning module adds to parameter names."""
    ours = [key for key in weights if f".{key}".endswith(f".{first_key}")]
    prefix = min(ours, key=len, default=first_key).removesuffix(first_key)
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
