"""ForNet's fg_bg_ratios files."""

import json
import logging
from pathlib import Path

from ..errors import UsageError

log = logging.getLogger("dali_foraug")

_REMEDY = "Mend it, or remove it to have the ratios computed."


def read_ratios(path: Path | None) -> dict[str, float]:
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
        parts = name.replace("\\", "/").split("/")
        ratios["/".join(parts[-2:]).rpartition(".")[0]] = float(min(ratio, 1))
    return ratios
