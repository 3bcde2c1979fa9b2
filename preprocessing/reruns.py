"""How a run's settings stand to those that its output was begun with."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from dali_foraug.errors import UsageError

from .models.detection import family_of
from .models.infill import LAMA_SHA256, SDXL
from .output import RunRecord
from .settings import LIGHT_DETECTOR, Settings

_DEFAULT_INFILL_MODELS = {"lama": f"sha256:{LAMA_SHA256}", "eraser": SDXL}
_LIGHT_THRESHOLD = 0.02  # every photo is known to show its class, and this detector often scores it under 0.05


def with_light_threshold(settings: Settings) -> Settings:
    """It belongs to the light preset's detector, so another detector under that preset keeps its own default."""
    is_open = settings.threshold is None and settings.detector == LIGHT_DETECTOR
    return replace(settings, threshold=_LIGHT_THRESHOLD) if is_open else settings


def spelt_as_recorded(described: dict[str, Any], settings: Settings, record: RunRecord | None) -> dict[str, Any]:
    """A default is recorded as None, and naming it is no change."""
    ours = dict(described)
    for name in "threshold", "infill_model":
        if record and name in ours and (recorded := record.settings.get(name)) != ours[name]:
            defaults = None, _default(name, settings)
            if recorded in defaults and ours[name] in defaults:
                ours[name] = recorded
    return ours


def _default(name: str, settings: Settings) -> float | str | None:
    if name == "infill_model":
        return _DEFAULT_INFILL_MODELS.get(str(settings.infill))
    return family_of(settings.detector).default_threshold if isinstance(settings.detector, str | os.PathLike) else None


def retries_misses(is_asked: bool, described: dict[str, Any], record: RunRecord | None, out: Path) -> bool:
    """Masks or boxes that the output was not made from can only be for its misses, so they need no flag."""
    if record is None:
        if is_asked:
            raise UsageError(f"{out} holds no earlier run, so --retry-misses has nothing to try. Leave it out.")
        return False
    return is_asked or described["masks"] not in ("detected", record.settings.get("masks"))
