"""What the commands that draw with Matplotlib share."""

import os
from pathlib import Path

from ..errors import UsageError, require


def check_chart_path(path: str | os.PathLike[str], extra: str) -> None:
    """Makes the chart's folder. Call it before the measurements, so that they are not lost to a bad path."""
    require("matplotlib", extra)
    if Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError(f"cannot save the chart as {path}. End its name with .png, .pdf or .svg.")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
