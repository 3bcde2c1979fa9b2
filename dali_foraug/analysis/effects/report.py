"""Class effects as text, as a spreadsheet and as a policy."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple, fields
from pathlib import Path
from statistics import fmean
from typing import Any

from ..._support.spelling import printable
from ..._support.spreadsheet import write_table
from ..display import align, short_names
from .significance import ClassEffect, Comparison


def format_effects(comparisons: Sequence[Comparison], top: int) -> str:
    parts = [_format_comparison(comparison, top) for comparison in comparisons]
    if len(comparisons) > 1:
        parts.append(_format_sweep(comparisons, top))
    return "\n\n".join(parts)


def write_effects(comparisons: Sequence[Comparison], path: Path) -> None:
    columns = ["file", "class", *(field.name for field in fields(ClassEffect)[1:])]
    write_table(path, columns, [(each.file, *astuple(effect)) for each in comparisons for effect in each.classes])


def write_policy(per_class: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """Writes a recipe's `per_class` as JSON in ASCII, so that any name survives a shell, an editor and any locale."""
    path.write_text(json.dumps(per_class, indent=2) + "\n", encoding="ascii")


def sweep_curves(comparisons: Sequence[Comparison]) -> dict[str, list[ClassEffect | None]]:
    """Each class's effect in each file, with the classes sorted by their worst loss."""
    by_name = [{effect.name: effect for effect in comparison.classes} for comparison in comparisons]
    curves = {name: [effects.get(name) for effects in by_name] for known in by_name for name in known}
    return dict(sorted(curves.items(), key=lambda item: min(effect.difference for effect in item[1] if effect)))


def _format_comparison(comparison: Comparison, top: int) -> str:
    effects = comparison.classes
    verdicts = ", ".join(
        f"{count} {verdict}"
        for verdict in ("harmed", "helped", "unclear", "untested")
        if (count := len(comparison.named(verdict))) or verdict != "untested"
    )
    lines = [
        printable(f"{comparison.file} against {comparison.baseline}"),
        f"Mean over classes: {fmean(e.without for e in effects):.1%} without, "
        f"{fmean(e.augmented for e in effects):.1%} with.",
        f"Classes: {verdicts} (false discovery rate {comparison.alpha:g} in each direction).",
        *map(printable, comparison.notes),
    ]
    losses = [_cells(e, e.p_harm, e.adjusted_harm) for e in effects if e.difference < 0]
    gains = [_cells(e, e.p_help, e.adjusted_help) for e in reversed(effects) if e.difference > 0]
    for title, rows in ("most harmed", losses), ("most helped", gains):
        if rows:
            lines += [
                "",
                align([[title, "without", "with", "points", "Welch's p", "adjusted", "verdict"], *rows[:top]]),
            ]
    return "\n".join(lines)


def _cells(effect: ClassEffect, p: float | None, adjusted: float | None) -> list[str]:
    tests = ["-" if value is None else f"{value:.2g}" for value in (p, adjusted)]
    accuracies = f"{effect.without:.1%}", f"{effect.augmented:.1%}", f"{100 * effect.difference:+.1f}"
    return [effect.name, *accuracies, *tests, effect.verdict]


def _format_sweep(comparisons: Sequence[Comparison], top: int) -> str:
    files = short_names([comparison.file for comparison in comparisons])
    rows = [["sweep, in points", *files, "first harmed in"]]
    for name, curve in list(sweep_curves(comparisons).items())[:top]:
        harmed = (file for file, effect in zip(files, curve, strict=True) if effect and effect.verdict == "harmed")
        rows.append([name, *(f"{100 * e.difference:+.1f}" if e else "-" for e in curve), next(harmed, "-")])
    return align(rows)
