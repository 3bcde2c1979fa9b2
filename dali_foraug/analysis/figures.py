"""The figures of `bias` and `class-effects`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._support.spelling import printable
from ..errors import require
from .bias.report import FOCUS_METHODS, BiasReport, Estimate
from .display import chart, short_names
from .effects.report import sweep_curves
from .effects.significance import Comparison

_VERDICT_COLOURS = {"harmed": "#d55e00", "helped": "#0072b2", "unclear": "#999999", "untested": "#cccccc"}
_MOST_NAMED_BARS = 40
_MOST_NAMED_CURVES = 10


def plot_bias(reports: Mapping[str, BiasReport], path: str | os.PathLike[str] | None = None) -> Any:
    """Draws the named models' biases side by side, with their intervals. A notebook shows the figure it returns."""
    reports = {printable(name): report for name, report in reports.items()}
    grids = {name: report.grid for name, report in reports.items() if report.grid}
    scores: dict[str, dict[str, dict[str, Estimate | None]]] = {
        "Accuracy by background": {
            name: {
                "untouched\nphoto": r.originals,
                "same\nclass": r.same_class,
                "any\nclass": r.any,
                "other\nclasses": r.other_classes,
                "background\nalone": r.background_only,
            }
            for name, r in reports.items()
        },
        "Bias": {
            name: {"background\ngap": r.background_gap, "shortcut": r.shortcut, "centre\nbias": r.centre_bias}
            for name, r in reports.items()
        },
        "Foreground focus (uniform is 1)": {
            name: {FOCUS_METHODS[method].replace(" ", "\n"): value for method, value in report.focus.items()}
            for name, report in reports.items()
        },
    }
    scores = {title: models for title, models in scores.items() if any(any(m.values()) for m in models.values())}
    has_sizes = any(report.sizes for report in reports.values())
    with chart(path, 12, 6.4 if grids else 3.8) as figure:
        rows = figure.subfigures(1 + bool(grids), 1, squeeze=False, height_ratios=[3, 2][: 1 + bool(grids)])[:, 0]
        widths = [5] + [3] * (len(scores) + has_sizes - 1)
        panels = rows[0].subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
        for axes, (title, models) in zip(panels, scores.items(), strict=False):
            bars = _draw_bars(axes, title, list(models.values()))
            if title.startswith("Foreground"):
                axes.axhline(1, color="black", linewidth=0.6, linestyle=":")
        for chance in {report.background_chance for report in reports.values()} - {None}:
            last = panels[0].get_xticks()[-1]
            panels[0].hlines(chance, last - 0.45, last + 0.45, color="black", linewidth=1, linestyle=":")
            panels[0].set_xlabel("dotted: always naming the commonest class", loc="right")
        if has_sizes:
            _draw_sizes(panels[-1], [report.sizes for report in reports.values()])
        rows[0].legend(bars, list(reports), loc="outside upper center", ncols=min(len(reports), 6))
        if grids:
            rows[1].suptitle("Accuracy (%) with the object in each cell")
            for axes, (name, grid) in zip(
                rows[1].subplots(1, len(grids), squeeze=False)[0], grids.items(), strict=True
            ):
                _draw_grid(axes, name, grid)
    return figure


def plot_effects(comparisons: Sequence[Comparison], path: str | os.PathLike[str]) -> None:
    """Draws the last file's sorted differences and, for a sweep, a curve per class."""
    is_sweep = len(comparisons) > 1
    files = [printable(name) for name in short_names([comparisons[0].baseline, *(c.file for c in comparisons)])]
    with chart(path, 12 if is_sweep else 7, 4) as figure:
        panels = figure.subplots(1, 1 + is_sweep, squeeze=False)[0]
        _draw_differences(panels[0], comparisons[-1])
        panels[0].set_title(f"{files[-1]} against {files[0]}")
        if is_sweep:
            _draw_sweep(panels[1], comparisons, files)


def _colour(place: int) -> Any:
    """Cycles through tab20's ten strong colours, then their pale counterparts."""
    return require("matplotlib", "analysis").colormaps["tab20"](2 * place % 20 + place // 10 % 2)


def _numbers(estimates: Sequence[Estimate | None]) -> np.ndarray:
    """Returns three rows: values, lower bounds and upper bounds. Undefined entries are NaN, which is not drawn."""
    return np.array([(e.value, e.low, e.high) if e else (None,) * 3 for e in estimates], dtype=float).reshape(-1, 3).T


def _draw_bars(axes: Any, title: str, models: Sequence[Mapping[str, Estimate | None]]) -> list[Any]:
    labels = list(dict.fromkeys(label for model in models for label, estimate in model.items() if estimate))
    width, bars = 0.8 / len(models), []
    for place, model in enumerate(models):
        values, lows, highs = _numbers([model.get(label) for label in labels])
        positions = np.arange(len(labels)) - 0.4 + (place + 0.5) * width
        bars.append(axes.bar(positions, values, 0.9 * width, color=_colour(place)))
        axes.vlines(positions, lows, highs, color="black", linewidth=1)
    axes.set_xticks(range(len(labels)), labels)
    axes.set_title(title)
    return bars


def _draw_sizes(axes: Any, curves: Sequence[Mapping[float, Estimate]]) -> None:
    for place, curve in enumerate(curves):
        values, lows, highs = _numbers(list(curve.values()))
        axes.plot(list(curve), values, marker="o", markersize=3, color=_colour(place))
        axes.fill_between(list(curve), lows, highs, alpha=0.15, color=_colour(place), linewidth=0)
    factors = sorted({factor for curve in curves for factor in curve})
    axes.set(xscale="log", title="Accuracy relative to size 1", xlabel="size factor (area)")
    axes.set_xticks(factors, [f"{factor:g}" for factor in factors])
    axes.minorticks_off()


def _draw_grid(axes: Any, name: str, grid: Sequence[Estimate]) -> None:
    values = _numbers(grid)[0].reshape(3, 3)
    axes.imshow(values, vmin=0, vmax=1, cmap="Blues")
    for (row, column), value in np.ndenumerate(values):
        axes.text(column, row, f"{100 * value:.0f}", ha="center", va="center", color="w" if value > 0.55 else "k")
    axes.set_title(name, fontsize=9)
    axes.axis("off")


def _draw_differences(axes: Any, comparison: Comparison) -> None:
    effects = comparison.classes
    named = len(effects) <= _MOST_NAMED_BARS
    for verdict, colour in _VERDICT_COLOURS.items():
        if points := {place: 100 * e.difference for place, e in enumerate(effects) if e.verdict == verdict}:
            label = f"{verdict} ({len(points)})"
            axes.bar(list(points), list(points.values()), 0.8 if named else 1, color=colour, label=label)
    if named:
        names = [printable(effect.name)[:30] for effect in effects]
        axes.set_xticks(range(len(effects)), names, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xlabel("classes, sorted")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_ylabel("change in accuracy (points)")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_sweep(axes: Any, comparisons: Sequence[Comparison], files: Sequence[str]) -> None:
    lines, names = [], []
    for place, (name, curve) in enumerate(sweep_curves(comparisons).items()):
        points = [0, *(100 * effect.difference if effect else np.nan for effect in curve)]
        if place < _MOST_NAMED_CURVES:
            harmed = [step for step, effect in enumerate(curve, 1) if effect and effect.verdict == "harmed"]
            lines += axes.plot(points, marker="o", markevery=harmed, zorder=3)
            names.append(printable(name)[:30])
        else:
            axes.plot(points, color="#999999", linewidth=0.4, alpha=0.4)
    means = [0, *(100 * np.mean([effect.difference for effect in each.classes]) for each in comparisons)]
    lines += axes.plot(means, color="black", linewidth=2.5, zorder=2)
    names.append("mean of the classes")
    axes.set_xticks(range(len(files)), files, rotation=20, ha="right", rotation_mode="anchor")
    axes.set(title="Each class over the sweep (a dot marks harm)", ylabel="change in accuracy (points)")
    axes.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5))
