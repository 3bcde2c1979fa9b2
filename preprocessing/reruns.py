"""How a run's settings stand to those that its output was begun with."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from dali_foraug.errors import UsageError

from .detection import OwlVit, family_of
from .infill import LAMA_SHA256, SDXL
from .output import Record
from .settings import LIGHT_DETECTOR, PresetChoice, Settings

log = logging.getLogger("dali_foraug")

_DEFAULT_INFILL_MODELS = {"lama": f"sha256:{LAMA_SHA256}", "eraser": SDXL}
_EARLIER_LIGHT_PRESET = {"sam": "facebook/sam-vit-base", "infill": "opencv"}
_LIGHT_THRESHOLD = 0.02  # every photo is known to show its class, and this detector often scores it under 0.05


def settled(settings: Settings, record: Record | None, out: Path) -> Settings:
    """Fills in what the user left to the light preset. An output that an earlier release began keeps that one's."""
    recorded = record.settings if record else {}
    kept = {
        name: earlier
        for name, earlier in _EARLIER_LIGHT_PRESET.items()
        if isinstance(ours := getattr(settings, name), PresetChoice) and recorded.get(name) == earlier != ours
    }
    if kept:
        log.warning("%s was begun with %s, and goes on that way.", out, " and ".join(kept.values()))
    changes: dict[str, Any] = dict(kept)
    if settings.threshold is None and settings.detector == LIGHT_DETECTOR:
        had_default = recorded.get("threshold") in (None, OwlVit.default_threshold)
        if not (had_default and recorded.get("detector") == LIGHT_DETECTOR):
            changes["threshold"] = _LIGHT_THRESHOLD
    return replace(settings, **changes)


def spelt_as_recorded(described: dict[str, Any], settings: Settings, record: Record | None) -> dict[str, Any]:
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


def retries_misses(is_asked: bool, described: dict[str, Any], record: Record | None, out: Path) -> bool:
    """Masks or boxes that the output was not made from can only be for its misses, so they need no flag."""
    if record is None:
        if is_asked:
            raise UsageError(f"{out} holds no earlier run, so --retry-misses has nothing to try. Leave it out.")
        return False
    return is_asked or described["masks"] not in ("detected", record.settings.get("masks"))
