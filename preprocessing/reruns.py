"""Reconciles a run's settings with the settings recorded in its output folder."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dali_foraug._cutouts.currency import MASKS_NAME
from dali_foraug._cutouts.record import RunRecord, read_record
from dali_foraug.errors import UsageError

from .models.detection import family_of
from .models.infill import LAMA_SHA256, SDXL
from .output import would_turn
from .settings import LIGHT_DETECTOR, Settings

_DEFAULT_INFILL_MODELS = {"lama": f"sha256:{LAMA_SHA256}", "eraser": SDXL}
_LIGHT_THRESHOLD = 0.02  # every photo is known to show its class, and OWL-ViT often scores the class under 0.05


class Orientation(NamedTuple):
    upright: bool
    is_chosen: bool  # by the user, who thereby says which way annotations lie


def choose_orientation(settings: Settings, out: Path) -> Orientation:
    """Unless the user chooses, photos lie as in this output or in the one that gives the masks, or else upright."""
    if settings.upright is not None:
        return Orientation(settings.upright, True)
    masks = Path(settings.masks or out)
    for folder in out, masks.parent if masks.name == MASKS_NAME else masks:
        if record := read_record(folder):
            if record.settings.get("upright_is_chosen", record.upright):
                return Orientation(record.upright, True)
            # Earlier releases kept the stored pixels by default, which binds only an output with a sideways cut-out.
            return Orientation(not would_turn(folder, record, True), False)
    return Orientation(True, False)


def with_light_threshold(settings: Settings) -> Settings:
    """Sets the light preset's threshold only for that preset's detector. Other detectors keep their defaults."""
    is_open = settings.threshold is None and settings.detector == LIGHT_DETECTOR
    return replace(settings, threshold=_LIGHT_THRESHOLD) if is_open else settings


def match_recorded_defaults(described: dict[str, Any], settings: Settings, record: RunRecord | None) -> dict[str, Any]:
    """Treats None and an explicit default as equal, by taking whichever form the record has."""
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
    """Whether this run retries only the misses. New masks or boxes can only be for misses, so need no flag."""
    if record is None:
        if is_asked:
            raise UsageError(f"{out} holds no earlier run, so --retry-misses has nothing to try. Leave it out.")
        return False
    return is_asked or described["masks"] not in ("detected", record.settings.get("masks"))
