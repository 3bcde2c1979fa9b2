"""What the stages that run a network share: loading, precision and conversion."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dali_foraug._support.messages import first_line
from dali_foraug.errors import ForAugError, SetupError

from ..settings import PathLike


@contextmanager
def loading(what: str, name: PathLike, remedy: str) -> Iterator[None]:
    """Turns the model libraries' many errors into one line."""
    if (os.fspath(name).startswith(("/", ".")) or isinstance(name, Path)) and not os.path.exists(name):
        raise SetupError(f"cannot load the {what} {name}: there is no such file or folder. {remedy}")
    try:
        yield
    except ForAugError:
        raise
    except Exception as error:
        raise SetupError(f"cannot load the {what} {name} ({first_line(error)}). {remedy}") from error


def load_pretrained(model_class: Any, name: PathLike, device: torch.device, **options: Any) -> Any:
    """Refuses missing weights, which transformers would initialise randomly and so waste a whole run."""
    model, report = model_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True, **options)
    if report["missing_keys"]:
        raise ValueError(f"it lacks {len(report['missing_keys'])} of {type(model).__name__}'s weights")
    return model.to(device).eval()


def half_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, dtype=torch.float16, enabled=device.type == "cuda")


def finite(values: torch.Tensor, what: str) -> torch.Tensor:
    """Raises on NaN or infinity, so that a half-precision overflow is not mistaken for an empty photo."""
    if not values.isfinite().all():
        raise FloatingPointError(f"{what} gave numbers that are not finite")
    return values


def to_tensor(image: Image.Image, device: torch.device) -> torch.Tensor:
    """Converts an image to a 3×H×W tensor with values from 0 to 1."""
    return torch.from_numpy(np.array(image)).to(device).permute(2, 0, 1) / 255


def normalise(pixels: torch.Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> torch.Tensor:
    return (pixels - pixels.new_tensor(mean)[:, None, None]) / pixels.new_tensor(std)[:, None, None]
