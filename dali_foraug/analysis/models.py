"""Builds timm models for the `bias` command."""

import argparse
import pickle
from pathlib import Path
from typing import Any

import torch

from ..errors import SetupError, UsageError, require


def load_model(name: str, checkpoint: Path | None = None, image_size: int | None = None) -> torch.nn.Module:
    """The model with its published weights, or with a checkpoint's, whose head may be of any size."""
    timm = require("timm", "analysis")
    source, architecture = timm.models.parse_model_name(name)
    if not source and not timm.is_model(architecture):
        raise UsageError(f"timm has no model named {name!r}. See timm.list_models() for the names.")
    weights = _read_weights(checkpoint) if checkpoint else None
    options: dict[str, Any] = {}
    if weights is not None or image_size:
        with torch.device("meta"):
            blank = _create(name, pretrained=False)
        config = blank.pretrained_cfg
        if image_size and config.get("fixed_input_size"):
            options["img_size"] = image_size
        if weights is not None:
            weights = _without_prefix(weights, next(iter(blank.state_dict())))
            head = config.get("classifier")
            head = weights.get(f"{head[0] if isinstance(head, tuple | list) else head}.weight")
            if head is not None:
                options["num_classes"] = len(head)
    model = _create(name, pretrained=weights is None, **options)
    if weights is not None:
        expected = model.state_dict()
        unfit = [key for key in expected if key not in weights or weights[key].shape != expected[key].shape]
        if unfit := unfit + [key for key in weights if key not in expected]:
            raise UsageError(
                f"{checkpoint} does not fit {name}: {len(unfit)} weights are missing, extra or of another shape, "
                f"such as {unfit[0]!r}. Give the --model and --image-size that it was trained with."
            )
        model.load_state_dict(weights)
    return model.eval()


def _create(name: str, **options: Any) -> Any:
    try:
        return require("timm", "analysis").create_model(name, **options)
    except Exception as error:  # timm, the hub client and its HTTP library share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise SetupError(f"cannot load {name}: {cause}. Check the name, or give weights with --checkpoint.") from error


def _read_weights(path: Path) -> dict[str, torch.Tensor]:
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
                return weights
    raise UsageError(f'{path} holds no weights at its top, nor under "state_dict" or "model". Save a state_dict().')


def _without_prefix(weights: dict[str, torch.Tensor], first_key: str) -> dict[str, torch.Tensor]:
    """Takes off what DDP, torch.compile or a Lightning module put before the names."""
    ours = [key for key in weights if f".{key}".endswith(f".{first_key}")]
    prefix = min(ours, key=len, default=first_key).removesuffix(first_key)
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
