"""ForNet's fg_bg_ratios files."""

import json
import logging
from collections.abc import Set
from pathlib import Path

from ..errors import UsageError
from .names import SPLIT_BY_NAME, composed, stem_of

log = logging.getLogger("dali_foraug")

_REMEDY = "Mend it, or remove it to have the ratios computed."


def find_ratios(folders: list[Path], split: str) -> Path | None:
    names = {f"fg_bg_ratios_{alias}.json" for alias, name in SPLIT_BY_NAME.items() if name == split}
    return next((path for folder in folders for path in sorted(folder.iterdir()) if path.name.lower() in names), None)


def read_ratios(path: Path, classes: Set[str]) -> dict[str, float]:
    """Ratios by "class/stem"."""
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}). {_REMEDY}") from error
    if not isinstance(entries, dict):
        raise UsageError(f"{path} does not map file names to ratios. {_REMEDY}")
    ratios, positive, above_one, highest = {}, 0, 0, 0.0
    while entries:  # emptied on the way, so that a million keys are not held twice
        name, ratio = entries.popitem()
        if type(ratio) not in (int, float) or not 0 <= ratio < float("inf"):
            raise UsageError(f"{path} gives {name} the ratio {ratio!r}, which is no share of an area. {_REMEDY}")
        positive, above_one, highest = positive + (ratio > 0), above_one + (ratio > 1), max(highest, ratio)
        ratios[_key(name, classes)] = float(min(ratio, 1))
    if above_one > positive / 2:
        raise UsageError(
            f"most ratios in {path} are above 1, up to {highest}. They must be shares of the image's area, from 0 to "
            f"1, and not percentages or pixels. {_REMEDY}"
        )
    if above_one:
        log.warning("%d ratios in %s are above 1, up to %s, and are taken as 1", above_one, path, highest)
    return ratios


def _key(name: str, classes: Set[str]) -> str:
    """Any prefix may come before the class, and subfolders after it."""
    parts = composed(name).replace("\\", "/").split("/")
    starts = [place for place, part in enumerate(parts[:-1]) if part in classes] or [0]
    start = next((place for place in starts if parts[place - 1] == "backgrounds"), starts[-1])
    return stem_of("/".join(parts[start:]))
