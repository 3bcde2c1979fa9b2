"""Builds timm models for `bias` and `compare`."""

from typing import Any

import torch

from .._support.messages import first_line
from ..errors import SetupError, UsageError, require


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
        raise UsageError(
            f"timm has no model named {name!r}. See timm.list_models() for the names, "
            "or give a saved model as local-dir:FOLDER."
        )
