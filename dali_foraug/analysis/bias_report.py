"""Turns per-image scores into the four biases with bootstrap intervals, and prints them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .text import align

FOCUS_METHODS = {"grad-cam": "Grad-CAM", "grad-cam++": "Grad-CAM++", "integrated-gradients": "Integrated Gradients"}
_RESAMPLES = 2000
_CENTRE, _SIDES, _CORNERS = 4, [1, 3, 5, 7], [0, 2, 6, 8]


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% bootstrap interval over images. None stands for a division by zero."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True, kw_only=True)
class BiasReport:
    """One model's biases. Accuracies run from 0 to 1. What was not measured is None or empty."""

    images: int
    same_class: Estimate  # accuracy on backgrounds of the same class
    any: Estimate | None = None  # accuracy on backgrounds of any class
    background_gap: Estimate | None = None
    focus: dict[str, Estimate] = field(default_factory=dict)  # by method
    focus_images: dict[str, int] = field(default_factory=dict)  # how many images had any importance
    centre_bias: Estimate | None = None
    grid: list[Estimate] = field(default_factory=list)  # accuracy in each of the 3×3 cells, by rows
    sizes: dict[float, Estimate] = field(default_factory=dict)  # accuracy at each size factor over that at 1
    image_size: tuple[int, int] | None = None  # the height and width that the model was served
    mean: tuple[float, float, float] | None = None  # and the normalisation
    std: tuple[float, float, float] | None = None


def summarise(
    same_class: np.ndarray,
    any_class: np.ndarray | None,
    cells: Sequence[np.ndarray],
    sizes: Mapping[float, np.ndarray],
    focus: Mapping[str, np.ndarray],
) -> BiasReport:
    """Each array holds one score per image; those of `focus` hold NaN for an image without one."""
    means = _resample([same_class, *([] if any_class is None else [any_class]), *cells, *sizes.values()])
    take: Callable[[], np.ndarray] = iter(means).__next__
    same = take()
    other = None if any_class is None else take()
    grid = np.array([take() for _ in cells])
    by_size = {factor: take() for factor in sizes}
    focus = {method: scores[~np.isnan(scores)] for method, scores in focus.items()}
    with np.errstate(divide="ignore", invalid="ignore"):
        return BiasReport(
            images=len(same_class),
            same_class=_estimate(same),
            any=None if other is None else _estimate(other),
            background_gap=None if other is None else _estimate(same - other),
            focus={method: _estimate(_resample([scores])[0]) for method, scores in focus.items()},
            focus_images={method: len(scores) for method, scores in focus.items()},
            centre_bias=_estimate(_centre_bias(grid)) if cells else None,
            grid=[_estimate(cell) for cell in grid],
            sizes={factor: _estimate(accuracy / by_size[1]) for factor, accuracy in by_size.items()},
        )


def format_bias(reports: Mapping[str, BiasReport]) -> str:
    """A table with a column for each named model."""
    columns = [_column(report) for report in reports.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
    return f"{align([['', *reports], *rows])}\nIn brackets: 95% bootstrap intervals over images."


def _centre_bias(grid: np.ndarray) -> np.ndarray:
    return 1 - (grid[_SIDES].min(0) + grid[_CORNERS].min(0)) / (2 * grid[_CENTRE])


def _resample(conditions: Sequence[np.ndarray]) -> np.ndarray:
    """Per condition, the mean and then the resampled means. All share the resamples, so comparisons are paired."""
    scores = np.array(conditions)
    count = scores.shape[1]
    if count < 2:  # resamples of one image would pass for certainty
        return scores if count else np.full((len(scores), 1), np.nan)
    generator = np.random.default_rng(0)
    totals = [scores @ np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)]
    return np.column_stack([scores.sum(1), *totals]) / count


def _estimate(values: np.ndarray) -> Estimate:
    if not np.isfinite(values[0]):
        return Estimate(None, None, None)
    defined = values[1:][np.isfinite(values[1:])]
    if len(defined) < 0.975 * _RESAMPLES:
        return Estimate(float(values[0]), None, None)
    low, high = np.percentile(defined, [2.5, 97.5]).tolist()
    return Estimate(float(values[0]), low, high)


def _column(report: BiasReport) -> dict[str, str]:
    column = {"images": str(report.images)}
    if report.image_size and report.mean and report.std:
        column["  height × width"] = "{} × {}".format(*report.image_size)
        column["  mean"], column["  std"] = ("{:.3g} {:.3g} {:.3g}".format(*rgb) for rgb in (report.mean, report.std))
    column["accuracy, same-class background (%)"] = _text(report.same_class, 100)
    if report.any and report.background_gap:
        column["accuracy, any background (%)"] = _text(report.any, 100)
        column["background gap (points)"] = _text(report.background_gap, 100)
    for method, estimate in report.focus.items():
        column[f"focus, {FOCUS_METHODS[method]}"] = _text(estimate)
    if report.focus:
        column["  images with a focus"] = " ".join(map(str, report.focus_images.values()))
    if report.centre_bias:
        column["centre bias"] = _text(report.centre_bias)
        for row, name in enumerate(["top", "middle", "bottom"]):
            cells = report.grid[3 * row : 3 * row + 3]
            column[f"  accuracy, {name} cells (%)"] = " ".join(f"{100 * (cell.value or 0):5.1f}" for cell in cells)
    for factor, estimate in report.sizes.items():
        if factor != 1:
            column[f"relative accuracy at size {factor:g}"] = _text(estimate)
    return column


def _text(estimate: Estimate, scale: int = 1) -> str:
    digits = 3 if scale == 1 else 1
    value, low, high = (
        "undefined" if number is None else f"{round(scale * number, digits) + 0.0:.{digits}f}"  # + 0.0 drops -0's sign
        for number in (estimate.value, estimate.low, estimate.high)
    )
    return value if estimate.low is None else f"{value} [{low}, {high}]"
