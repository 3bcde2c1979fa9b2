"""What the commands that draw with Matplotlib share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import UsageError, require

_STYLE = {
    "text.parse_math": False,  # a class may be called "$5"
    "text.usetex": False,
    "font.size": 9,
    "xtick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def check_chart_path(path: str | os.PathLike[str], extra: str) -> None:
    """Makes the chart's folder. Call it before the measurements, so that they are not lost to a bad path."""
    require("matplotlib", extra)
    if Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError(f"cannot save the chart as {path}. End its name with .png, .pdf or .svg.")
    Path(path).parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def chart(path: str | os.PathLike[str], width: float, height: float) -> Iterator[Any]:
    """A figure of so many inches, which is saved on leaving."""
    check_chart_path(path, "analysis")
    with require("matplotlib", "analysis").rc_context(_STYLE):
        figure = require("matplotlib.figure", "analysis").Figure(figsize=(width, height), layout="constrained")
        yield figure
        figure.savefig(path, dpi=110)
