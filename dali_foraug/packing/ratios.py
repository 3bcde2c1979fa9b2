"""ForNet's fg_bg_ratios files."""

import json
from collections.abc import Set
from pathlib import Path

from ..errors import UsageError

_REMEDY = "Mend it, or remove it to have the ratios computed."


def read_ratios(path: Path | None, classes: Set[str]) -> dict[str, float]:
    """Ratios by "class/stem"."""
    if path is None:
        return {}
    try:
        entries = json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON ({error}). {_REMEDY}") from error
    if not isinstance(entries, dict):
        raise UsageError(f"{path} does not map file names to ratios. {_REMEDY}")
    ratios = {}
    while entries:  # emptied on the way, so that a million keys are not held twice
        name, ratio = entries.popitem()
        if type(ratio) not in (int, float) or not 0 <= ratio < float("inf"):
            raise UsageError(f"{path} gives {name} the ratio {ratio!r}, which is no share of an area. {_REMEDY}")
        ratios[_key(name, classes)] = float(min(ratio, 1))
    return ratios


def _key(name: str, classes: Set[str]) -> str:
    """Any prefix may come before the class, and subfolders after it."""
    parts = name.replace("\\", "/").split("/")
    starts = [place for place, part in enumerate(parts[:-1]) if part in classes] or [0]
    start = next((place for place in starts if parts[place - 1] == "backgrounds"), starts[-1])
    return "/".join(parts[start:]).rpartition(".")[0]
