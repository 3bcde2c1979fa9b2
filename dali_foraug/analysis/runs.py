"""Reads the per-class accuracies of several training runs from a CSV file."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..spreadsheet import Row, read_table

COLUMNS = ("run", "class", "accuracy")
_NUMBER = re.compile(r"\+?(?P<number>(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?)\s*(?P<percent>%)?", re.IGNORECASE)


@dataclass(frozen=True)
class Runs:
    """One setting's results: for each class, its accuracy (0 to 1) in each run that has it."""

    path: Path
    accuracies: dict[str, list[float]]
    count: int


def read_runs(path: str | os.PathLike[str]) -> Runs:
    rows = read_table(path, COLUMNS)
    if not rows:
        raise UsageError(f"{path} has no rows under its header. Add one for each run and class.")
    first_lines: dict[tuple[str, str], int] = {}
    accuracies = defaultdict(list)
    for row, accuracy in zip(rows, _fractions(rows), strict=True):
        first = first_lines.setdefault((row["run"], row["class"]), row.line)
        if first != row.line:
            raise UsageError(
                f"{row.where}: run {row['run']!r} has class {row['class']!r} on line {first} too. "
                "Keep one result for each run and class, or rename a run."
            )
        accuracies[row["class"]].append(accuracy)
    return Runs(Path(path), dict(accuracies), len({row["run"] for row in rows}))


def _fractions(rows: list[Row]) -> list[float]:
    """Numbers without a percent sign are all percentages if any is above 1, and otherwise all fractions."""
    parsed = [_parse(row) for row in rows]
    best: dict[str, tuple[float, Row]] = {}  # each run's highest number without a sign
    for row, (number, has_sign) in zip(rows, parsed, strict=True):
        if not has_sign and number > best.get(row["run"], (0.0,))[0]:
            best[row["run"]] = number, row
    in_percent = [row for number, row in best.values() if number > 1]
    in_fractions = [row for number, row in best.values() if number <= 1]
    # A top score under 2 is likelier a slip among fractions than the best percentage of a whole file.
    if in_percent and (in_fractions or max(number for number, _ in best.values()) < 2):
        row = in_percent[0]
        raise UsageError(
            f"{row.where}: {row['accuracy']} is above 1, but other accuracies look like fractions. "
            "Use one scale throughout, or add percent signs."
        )
    return [number / 100 if has_sign or in_percent else number for number, has_sign in parsed]


def _parse(row: Row) -> tuple[float, bool]:
    # No accuracy has a thousands separator, so a comma is a decimal one.
    match = _NUMBER.fullmatch(row["accuracy"])
    if not match or (number := float(match["number"].replace(",", "."))) > 100:
        raise UsageError(
            f"{row.where}: {row['accuracy'][:40]!r} is not an accuracy. Write it like 0.85 or 85%, or delete the row."
        )
    return number, bool(match["percent"])
