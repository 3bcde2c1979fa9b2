"""Turns per-image scores into the four biases with their intervals, and prints them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..._support.spelling import printable
from ..display import align, with_interval
from . import intervals
from .intervals import Estimate, Trials

FOCUS_METHODS = {"grad-cam": "Grad-CAM", "grad-cam++": "Grad-CAM++", "integrated-gradients": "Integrated Gradients"}
_MOST_CLASSES = 20
_SMALL_SHORTCUT = 0.1  # an interval must rule out more than this before the verdict is that there is no sign


@dataclass(frozen=True, kw_only=True)
class BiasReport:
    """One model's biases. Accuracies run from 0 to 1. What was not measured is None or empty."""

    images: int
    same_class: Estimate  # accuracy on backgrounds of the same class
    any: Estimate | None = None  # accuracy on backgrounds of any class
    background_gap: Estimate | None = None
    other_classes: Estimate | None = None  # accuracy on backgrounds of other classes only
    shortcut: Estimate | None = None  # same_class minus other_classes
    background_only: Estimate | None = None  # accuracy on each image's own infilled background, with no object
    background_chance: float | None = None  # the best that a blind guess scores there: the commonest class's share
    focus: dict[str, Estimate] = field(default_factory=dict)  # by method
    focus_images: dict[str, int] = field(default_factory=dict)  # how many images had a non-zero attribution map
    centre_bias: Estimate | None = None
    grid: list[Estimate] = field(default_factory=list)  # accuracy in each of the 3×3 cells, by rows
    sizes: dict[float, Estimate] = field(default_factory=dict)  # accuracy by size factor, relative to factor 1
    image_size: tuple[int, int] | None = None  # the height and width that the model was served
    mean: tuple[float, float, float] | None = None  # the normalisation that the model was served
    std: tuple[float, float, float] | None = None
    originals: Estimate | None = None  # accuracy on the untouched photos of the same images
    original_images: int = 0  # how many of the images have an untouched photo
    class_gaps: dict[str, Estimate] = field(default_factory=dict)  # the background gap, by class
    class_shortcuts: dict[str, Estimate] = field(default_factory=dict)
    class_images: dict[str, int] = field(default_factory=dict)


def summarise(
    same_class: Trials,
    any_class: Trials | None,
    cells: Sequence[np.ndarray],
    sizes: Mapping[float, np.ndarray],
    focus: Mapping[str, np.ndarray],
    originals: np.ndarray,
    classes: Mapping[str, np.ndarray],
    other_classes: Trials | None = None,
) -> BiasReport:
    """Each array has a score per image (NaN for undefined focus). `classes` gives each class's image positions."""
    focus = {method: scores[~np.isnan(scores)] for method, scores in focus.items()}

    def by_class(elsewhere: Trials | None) -> dict[str, Estimate]:
        if elsewhere is None:
            return {}
        return {name: intervals.pasted(same_class.of(at), elsewhere.of(at)) for name, at in classes.items()}

    return BiasReport(
        images=same_class.hits.shape[1],
        same_class=intervals.pasted(same_class),
        any=None if any_class is None else intervals.pasted(any_class),
        background_gap=None if any_class is None else intervals.pasted(same_class, any_class),
        other_classes=None if other_classes is None else intervals.pasted(other_classes),
        shortcut=None if other_classes is None else intervals.pasted(same_class, other_classes),
        focus={method: intervals.unbounded_mean(scores) for method, scores in focus.items()},
        focus_images={method: len(scores) for method, scores in focus.items()},
        centre_bias=intervals.centre_bias(cells) if cells else None,
        grid=[intervals.mean(cell) for cell in cells],
        sizes={
            factor: Estimate(1.0, 1.0, 1.0) if factor == 1 and hits.any() else intervals.ratio(hits, sizes[1])
            for factor, hits in sizes.items()
        },
        originals=intervals.mean(originals) if len(originals) else None,
        original_images=len(originals),
        class_gaps=by_class(any_class),
        class_shortcuts=by_class(other_classes),
        class_images={name: len(places) for name, places in classes.items()},
    )


def format_bias(reports: Mapping[str, BiasReport]) -> str:
    """A table with a column for each named model, and then a sentence of verdict for each."""
    columns = [_column(report) for report in reports.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
    rows += _class_rows("gap", [report.class_gaps for report in reports.values()])
    rows += _class_rows("shortcut", [report.class_shortcuts for report in reports.values()])
    table = f"{align([['', *reports], *rows])}\nIn brackets: 95% intervals over images."
    verdicts = [f"{printable(name)}: {text}" for name, report in reports.items() if (text := _verdict(report))]
    return "\n".join([table, "", *verdicts]).rstrip()


def _verdict(report: BiasReport) -> str | None:
    """Rests on the shortcut. The background alone proves less, since the shape of a hole can give its class away."""
    if not report.shortcut or not report.other_classes:
        return "cannot tell, since only one class has backgrounds." if report.any else None
    low, high = report.shortcut.low, report.shortcut.high
    figures = (
        f"{report.same_class.value:.0%} right on backgrounds of the same class, and {report.other_classes.value:.0%} "
        "on those of other classes"
    )
    if low is not None and high is not None:
        if low > 0:
            return f"it leans on the background: {figures}."
        if high < 0:
            return f"it leans on the background, which misleads it in this split: {figures}."
        if max(-low, high) <= _SMALL_SHORTCUT:
            return f"no clear sign that it leans on the background: {figures}."
    return f"too few images to tell whether it leans on the background: {figures}."


def _class_rows(kind: str, models: Sequence[Mapping[str, Estimate]]) -> list[list[str]]:
    gaps = [(gap.value or 0, name) for model in models for name, gap in model.items()]
    names = list(dict.fromkeys(name for _, name in sorted(gaps, key=lambda pair: -pair[0])))
    is_cut = len(names) > _MOST_CLASSES

    def cell(model: Mapping[str, Estimate], name: str) -> str:
        if not (gap := model.get(name)):
            return ""
        # Selecting the largest gaps biases them upwards, so their confidence intervals would be invalid.
        return _text(Estimate(gap.value, None, None) if is_cut else gap, 100)

    title = f"{kind}, largest {_MOST_CLASSES} of {len(names)} classes" if is_cut else f"{kind} by class"
    rows = [[f"  {name}", *(cell(model, name) for model in models)] for name in names[:_MOST_CLASSES]]
    return [[f"{title} (points)", *[""] * len(models)], *rows] if rows else []


def _column(report: BiasReport) -> dict[str, str]:
    column = {"images": str(report.images)}
    if report.image_size and report.mean and report.std:
        column["  height × width"] = "{} × {}".format(*report.image_size)
        column["  mean"], column["  std"] = ("{:.3g} {:.3g} {:.3g}".format(*rgb) for rgb in (report.mean, report.std))
    if report.originals:
        column["accuracy, untouched photo (%)"] = _text(report.originals, 100)
        if report.original_images < report.images:
            column["  images with such a photo"] = str(report.original_images)
    column["accuracy, same-class background (%)"] = _text(report.same_class, 100)
    if report.any and report.background_gap:
        column["accuracy, any background (%)"] = _text(report.any, 100)
        column["background gap (points)"] = _text(report.background_gap, 100)
    if report.other_classes and report.shortcut:
        column["accuracy, other classes' backgrounds (%)"] = _text(report.other_classes, 100)
        column["shortcut (points)"] = _text(report.shortcut, 100)
    if report.background_only and report.background_chance:
        column["accuracy, background alone (%)"] = _text(report.background_only, 100)
        column["  always naming the commonest class (%)"] = f"{100 * report.background_chance:.1f}"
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
    numbers = estimate.value, estimate.low, estimate.high
    return with_interval([None if each is None else scale * each for each in numbers], 3 if scale == 1 else 1)
