"""What the reports share: plain-text tables for the terminal, and Matplotlib's charts."""

import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from .._support.spelling import printable
from ..errors import UsageError, require

_DPI = 110
_STYLE = {
    "text.parse_math": False,  # a class may be called "$5"
    "text.usetex": False,
    "font.size": 9,
    "xtick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def short_names(paths: Sequence[str]) -> list[str]:
    """Each file's stem, or its whole path if another file has the same stem."""
    stems = Counter(Path(path).stem for path in set(paths))
    return [Path(path).stem if stems[Path(path).stem] == 1 else path for path in paths]


def align(rows: Sequence[Sequence[str]]) -> str:
    """Lines up the columns: the first on the left, the others on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, values, widths)]).rstrip() for name, *values in cells
    )


def with_interval(numbers: Sequence[float | None], digits: int, sign: str = "") -> str:
    """A value and its bounds, as in "1.2 [0.8, 1.5]". Without a lower bound, the value alone."""
    value, low, high = (
        "undefined" if number is None else f"{round(number, digits) + 0.0:{sign}.{digits}f}"  # + 0.0 drops -0's sign
        for number in numbers
    )
    return value if numbers[1] is None else f"{value} [{low}, {high}]"


def check_chart_path(path: str | os.PathLike[str], extra: str) -> None:
    """Checks the path and makes its folder. Call it before measuring, so that a bad path loses no results."""
    require("matplotlib", extra)
    if Path(path).suffix.lower() not in (".png", ".pdf", ".svg"):
        raise UsageError(f"cannot save the chart as {path}. End its name with .png, .pdf or .svg.")
    Path(path).parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def chart(path: str | os.PathLike[str] | None, width: float, height: float) -> Iterator[Any]:
    """Yields a figure of `width` by `height` inches, which a notebook can show, and saves it to any `path` on exit."""
    if path is not None:
        check_chart_path(path, "analysis")
    with require("matplotlib", "analysis").rc_context(_STYLE):
        figure = require("matplotlib.figure", "analysis").Figure(figsize=(width, height), layout="constrained")
        figure._repr_png_ = partial(_png, figure)  # without pyplot, Jupyter has no other way to show a figure
        yield figure
        if path is not None:
            figure.savefig(path, dpi=_DPI)


def _png(figure: Any) -> bytes:
    with require("matplotlib", "analysis").rc_context(_STYLE), io.BytesIO() as file:
        figure.savefig(file, format="png", dpi=_DPI)
        return file.getvalue()
