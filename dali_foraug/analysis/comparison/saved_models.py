"""Saves a trained model as a folder that timm alone can load and preprocess for."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from timm.models import save_for_hf

from ...recipe import Recipe

MODELS_NAME = "models"
# What a published model's description says of its architecture. The rest is about the weights that it replaced.
_KEPT = "architecture", "first_conv", "classifier", "fixed_input_size", "min_input_size", "license"


def save_model(model: Any, classes: Sequence[str], evaluation: Recipe, folder: Path) -> None:
    """Moves the model to the CPU, and replaces `folder`."""
    config = {name: value for name, value in model.pretrained_cfg.items() if name in _KEPT} | {
        "num_classes": len(classes),
        "input_size": (3, *evaluation.output_size),
        "interpolation": evaluation.interpolation,
        "crop_pct": evaluation.crop_pct,
        "crop_mode": evaluation.crop,
        "mean": evaluation.mean,
        "std": evaluation.std,
    }
    model.pretrained_cfg = model.default_cfg = config
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as name:
        save_for_hf(
            model.to("cpu", memory_format=torch.contiguous_format),
            os.fspath(scratch := Path(name, "model")),
            model_config={"label_names": list(classes)},
            model_args={"img_size": evaluation.output_size} if config.get("fixed_input_size") else None,
            safe_serialization=True,
        )
        shutil.copymode(scratch / "config.json", scratch / "model.safetensors")  # safetensors ignores the umask
        shutil.rmtree(folder, ignore_errors=True)
        scratch.replace(folder)
