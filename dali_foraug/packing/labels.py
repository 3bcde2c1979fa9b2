"""The `--labels` file: a CSV of file, class and optionally split."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..messages import first_few
from ..spreadsheet import has_columns, iter_table
from .names import SPLIT_BY_NAME, as_class_name, composed, loosely, stem_of, suffix_of

log = logging.getLogger("dali_foraug")

_KAGGLE_COLUMNS = ("imageid", "predictionstring")
_NO_VALUE = re.compile(r"#N/A|#NAME\?|#[A-Z/0]+!|NaN")  # what spreadsheets and pandas write
_WHOLE_NUMBER = re.compile(r"\d+\.0")  # as pandas writes a column that has a gap


class Label(NamedTuple):
    file: str  # as written, with "/" between folders
    class_name: str
    split: str | None  # "train", "val" or "test", or None if the file gives no splits
    line: int


def read_labels(path: Path) -> Iterator[Label]:
    """Also reads Kaggle's LOC_val_solution.csv."""
    if has_columns(path, _KAGGLE_COLUMNS):
        for row in iter_table(path, _KAGGLE_COLUMNS):
            yield Label(row["imageid"], as_class_name(row["predictionstring"].split()[0]), None, row.line)
        return
    spellings: dict[str, tuple[str, int]] = {}
    line_by_has_split: dict[bool, int] = {}
    for row in iter_table(path, ("file", "class"), ("split",)):
        written, split = composed(row["class"]), SPLIT_BY_NAME.get(row["split"].lower())
        if _NO_VALUE.fullmatch(written):
            raise UsageError(f"{row.where}: the class is {written}, which marks a missing value. Fill it in.")
        written = written.removesuffix(".0") if _WHOLE_NUMBER.fullmatch(written) else written
        name = sys.intern(as_class_name(written))
        first, line = spellings.setdefault(loosely(name), (written, row.line))
        if first != written:
            raise UsageError(
                f"{row.where}: the class {written!r} is {first!r} in line {line}. Spell them alike, or further apart."
            )
        if row["split"] and not split:
            raise UsageError(f"{row.where}: there is no split {row['split']!r}. Write train, val or test.")
        line_by_has_split.setdefault(bool(split), row.line)
        if len(line_by_has_split) > 1:
            raise UsageError(f"{path}, line {line_by_has_split[False]}: no split is given, though other rows have one.")
        yield Label(row["file"].replace("\\", "/"), name, split, row.line)


def match_labels(path: Path, names: Sequence[str], folder: Path) -> list[Label | None]:
    """The row for each of these photos, which are named by their paths below `folder`."""
    finder = _PhotoFinder(names, folder)
    matches: list[Label | None] = [None] * len(names)
    strays: list[str] = []
    for label in read_labels(path):
        found = finder.find(label.file)
        if len(found) > 1:
            raise UsageError(
                f"{path}, line {label.line}: {label.file} may be any of {first_few([names[each] for each in found])} "
                f"in {folder}. Write its folder and suffix, or give the folder that holds the photos alone."
            )
        if not found:
            strays.append(label.file)
        elif (first := matches[found[0]]) and (first.class_name, first.split) != (label.class_name, label.split):
            raise UsageError(
                f"{path}, line {label.line}: {label.file} has another class or split in line {first.line}. "
                "Delete one of the rows."
            )
        else:
            matches[found[0]] = label._replace(file=names[found[0]])
    if not any(matches):
        raise UsageError(
            f"{path} matches no photo in {folder}: its files are named like {strays[0] if strays else '(no rows)'}, "
            f"the photos like {names[0] if names else '(none found)'}. Give the labels of these photos."
        )
    if strays:
        log.warning("%d rows of %s match no photo in %s: %s", len(strays), path, folder, first_few(strays))
    return matches


class _PhotoFinder:
    """Finds the photos that a row may mean. It may leave out the suffix or the first folders, or add folders."""

    def __init__(self, names: Sequence[str], folder: Path) -> None:
        self._names, self._split = names, SPLIT_BY_NAME.get(folder.name.lower())
        self._first: dict[str, int] = {}
        self._others: dict[str, list[int]] = {}  # apart, since a list for each of a million photos is large
        for number, name in enumerate(names):
            for tail in _tails(_folded(stem_of(name))):
                if self._first.setdefault(tail, number) != number:
                    self._others.setdefault(tail, []).append(number)

    def find(self, file: str) -> list[int]:
        file = "/".join(part for part in composed(file).split("/") if part not in ("", "."))
        folders = file.split("/")[:-1]
        suffix = suffix_of(file) if stem_of(file) != file else ""
        for dropped, tail in enumerate(_tails(file)):
            key = _folded(stem_of(tail))
            found = [self._first[key], *self._others.get(key, ())] if key in self._first else []
            found = [each for each in found if suffix in ("", suffix_of(self._names[each]))]
            whole = [each for each in found if self._names[each].count("/") == tail.count("/")]
            # train/1.jpg is not the 1.jpg in a folder named val.
            if dropped and self._split and SPLIT_BY_NAME.get(folders[dropped - 1].lower()) not in (None, self._split):
                return []
            if found := whole if whole or dropped else found:
                return [each for each in found if stem_of(tail) in _tails(stem_of(self._names[each]))] or found
        return []


def _folded(stem: str) -> str:
    """Without what a spreadsheet may change: letter case, kinds of space, and the zeros before a number."""
    folder, slash, name = loosely(stem).casefold().rpartition("/")
    return folder + slash + (name.lstrip("0") if name.isdecimal() else name)


def _tails(path: str) -> list[str]:
    """For "a/b/c": itself, "b/c" and "c"."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
