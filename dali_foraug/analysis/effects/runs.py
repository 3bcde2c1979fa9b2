"""Reads the per-class accuracies of several training runs from CSV files."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..._support.messages import first_few
from ..._support.spelling import caseless
from ..._support.spreadsheet import Row, has_columns, read_table
from ...errors import UsageError

COLUMNS = ("run", "class", "accuracy")
_NUMBER = re.compile(r"\+?(?P<number>(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?)\s*(?P<percent>%)?", re.IGNORECASE)


@dataclass(frozen=True)
class Runs:
    """One file's results: for each class, its accuracy (0 to 1) in each run."""

    path: Path
    accuracies: dict[str, list[float]]


def read_runs(*paths: str | os.PathLike[str]) -> list[Runs]:
    """Every run of every file must have the same classes, since a missing row may stand for no images or no hits.

    Class names that differ only in case are merged under the first spelling, unless one run has both.
    """
    tables = [read_table(path, COLUMNS) for path in paths]
    spellings = defaultdict(set)
    for path, rows in zip(paths, tables, strict=True):
        if not rows:
            raise UsageError(f"{path} has no rows under its header. Add one for each run and class.")
        for row in rows:
            spellings[row.path, row["run"], caseless(row["class"])].add(row["class"])
    case_matters = {folded for (_, _, folded), names in spellings.items() if len(names) > 1}
    first_spellings: dict[str, str] = {}
    names = {}
    for name in dict.fromkeys(row["class"] for rows in tables for row in rows):
        names[name] = name if caseless(name) in case_matters else first_spellings.setdefault(caseless(name), name)
    return [_collect(rows, names) for rows in tables]


def holds_runs(path: Path) -> bool:
    """Whether the file holds run results, which may have taken days of training and must not be overwritten."""
    return path.is_file() and has_columns(path, COLUMNS)


def _collect(rows: list[Row], names: dict[str, str]) -> Runs:
    first_lines: dict[tuple[str, str], int] = {}
    runs: dict[str, dict[str, float]] = defaultdict(dict)
    for row, accuracy in zip(rows, _fractions(rows), strict=True):
        first = first_lines.setdefault((row["run"], row["class"]), row.line)
        if first != row.line:
            raise UsageError(
                f"{row.where}: run {row['run']!r} has class {row['class']!r} on line {first} too. "
                "Keep one result for each run and class, or rename a run."
            )
        runs[row["run"]][names[row["class"]]] = accuracy
    classes = dict.fromkeys(names.values())
    for run, accuracies in runs.items():
        if missing := [repr(name) for name in classes if name not in accuracies]:
            raise UsageError(
                f"{rows[0].path}: run {run!r} lacks {first_few(missing)}, which other runs have. Give every run the "
                "same classes under the same names, or delete those classes' rows from all the files."
            )
    return Runs(rows[0].path, {name: [accuracies[name] for accuracies in runs.values()] for name in classes})


def _fractions(rows: list[Row]) -> list[float]:
    """Numbers without a percent sign are all percentages if any is above 1, and otherwise all fractions."""
    parsed = [_parse(row) for row in rows]
    bare = [(number, row) for row, (number, has_sign) in zip(rows, parsed, strict=True) if number and not has_sign]
    in_percent = [row for number, row in bare if number > 1]
    runs_in_fractions = {row["run"] for _, row in bare} - {row["run"] for row in in_percent}
    # One class may score under 1%, but a whole run or most of a file doing so suggests mixed scales.
    if in_percent and (runs_in_fractions or len(in_percent) < len(bare) / 2):
        row = in_percent[0]
        raise UsageError(
            f"{row.where}: {row['accuracy']} is above 1, but other accuracies look like fractions. "
            "Use one scale throughout, or add percent signs."
        )
    return [number / 100 if has_sign or in_percent else number for number, has_sign in parsed]


def _parse(row: Row) -> tuple[float, bool]:
    # No accuracy has a thousands separator, so a comma is a decimal separator.
    match = _NUMBER.fullmatch(row["accuracy"])
    if not match or (number := float(match["number"].replace(",", "."))) > 100:
        raise UsageError(
            f"{row.where}: {row['accuracy'][:40]!r} is not an accuracy. Write it like 0.85 or 85%, or delete the row."
        )
    return number, bool(match["percent"])
