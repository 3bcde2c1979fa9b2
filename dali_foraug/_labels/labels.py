"""The `--labels` file: a CSV of file, class and optionally split."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._support.messages import first_few
from .._support.spelling import composed, lookalike_key
from .._support.spreadsheet import has_columns, iter_table
from ..errors import UsageError
from .files import SPLIT_BY_NAME, as_class_name, stem_of, suffix_of
from .gaps import Gaps
from .matching import PhotoMatcher, tails

_KAGGLE_COLUMNS = ("imageid", "predictionstring")
OTHER_HEADINGS = {"file": ("filename", "file_name", "image"), "class": ("label",)}
_NO_VALUE = re.compile(r"#N/A|#NAME\?|#[A-Z/0]+!|NaN")  # how spreadsheets and pandas write a missing value
_WHOLE_NUMBER = re.compile(r"\d+\.0")  # pandas writes integers this way in a column with missing values


class Label(NamedTuple):
    file: str  # as written, with "/" between folders
    class_name: str
    split: str | None  # "train", "val" or "test", or None if the file gives no splits
    line: int


def read_labels(path: Path) -> Iterator[Label]:
    """Yields the rows of a labels file, or of Kaggle's LOC_val_solution.csv."""
    if has_columns(path, _KAGGLE_COLUMNS):
        for row in iter_table(path, _KAGGLE_COLUMNS):
            first, *others = row["predictionstring"].split()[::5] or [""]  # each class is followed by its box
            if set(others) - {first}:
                raise UsageError(f"{row.where}: {row['imageid']} has several classes. Leave it one.")
            yield Label(row["imageid"], as_class_name(first), None, row.line)
        return
    spellings: dict[str, tuple[str, int]] = {}
    line_by_has_split: dict[bool, int] = {}
    for row in iter_table(path, ("file", "class"), ("split",), OTHER_HEADINGS):
        written, split = composed(row["class"]), SPLIT_BY_NAME.get(row["split"].lower())
        if _NO_VALUE.fullmatch(written):
            raise UsageError(f"{row.where}: the class is {written}, which marks a missing value. Fill it in.")
        written = written.removesuffix(".0") if _WHOLE_NUMBER.fullmatch(written) else written
        name = sys.intern(as_class_name(written))
        if "class" in row.marked:
            written = f"'{written}"  # otherwise '90s and 90s would become one class
        first, line = spellings.setdefault(lookalike_key(name), (written, row.line))
        if first != written:
            raise UsageError(
                f"{row.where}: the class {written!r} is {first!r} in line {line}. Spell them alike, or further apart."
            )
        if row["split"] and not split:
            raise UsageError(f"{row.where}: there is no split {row['split']!r}. Write train, val or test.")
        line_by_has_split.setdefault(bool(split), row.line)
        if len(line_by_has_split) > 1:
            raise UsageError(f"{path}, line {line_by_has_split[False]}: no split is given, though other rows have one.")
        file = f"'{row['file']}" if "file" in row.marked else row["file"]  # a file name may begin with an apostrophe
        yield Label(file.replace("\\", "/"), name, split, row.line)


def match_labels(
    path: Path, labels: Iterable[Label], names: Sequence[str], folder: Path, gaps: Gaps
) -> list[Label | None]:
    """Returns each photo's label from the file `path`, or None. `names` are the photos' paths below `folder`."""
    own_split = SPLIT_BY_NAME.get(folder.name.lower())
    matcher = PhotoMatcher(
        (tails(folded_stem(stem_of(name))) for name in names),
        spellings=lambda stem: [folded_stem(stem)],
        # train/1.jpg is not the 1.jpg in a folder named val.
        is_kept=lambda step: own_split is not None and SPLIT_BY_NAME.get(step.lower(), own_split) != own_split,
    )
    matches: list[Label | None] = [None] * len(names)
    strays: list[str] = []
    for label in labels:
        found = _photos_of(label.file, matcher, names) or _photos_of(label.file.removeprefix("'"), matcher, names)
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
    gaps.add(f"rows of {path} that match no photo in {folder}", strays, "Add the photos, or mend the rows.")
    return matches


def _photos_of(file: str, matcher: PhotoMatcher, names: Sequence[str]) -> list[int]:
    """Finds a row's photos. The row may omit the extension, and may omit or add leading folders, but not do both."""
    file = "/".join(part for part in composed(file).split("/") if part not in ("", "."))
    stem = stem_of(file)
    suffix = suffix_of(file) if stem != file else ""
    for tail, found in matcher.fits(stem):
        found = [each for each in found if suffix in ("", suffix_of(names[each]))]
        whole = [each for each in found if names[each].count("/") == tail.count("/")]
        if found := whole if whole or tail != stem else found:
            return [each for each in found if tail in tails(stem_of(names[each]))] or found
    return []


def folded_stem(stem: str) -> str:
    """Normalises what a spreadsheet may change: letter case, whitespace, and a number's leading zeros."""
    folder, slash, name = lookalike_key(stem).casefold().rpartition("/")
    return folder + slash + (name.lstrip("0") if name.isdecimal() else name)
