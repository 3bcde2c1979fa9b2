"""Reads CSV files as spreadsheets save them, and writes ones whose text stays text in a spreadsheet."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import UsageError
from .spelling import escaped

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")
_TRUTH_OR_DATE = re.compile(r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d+", re.IGNORECASE)

Cell = str | int | float | None
_Headings = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Row:
    """One row of data. `row["class"]` is that column's cell, stripped, or "" if an optional column is left out."""

    path: Path
    line: int
    cells: Mapping[str, str]
    marked: Sequence[str] = ()  # the columns whose cells lost a leading apostrophe, which marks text in a spreadsheet

    def __getitem__(self, column: str) -> str:
        return self.cells[column]

    @property
    def where(self) -> str:
        """The start of a message about this row."""
        return f"{self.path}, line {self.line}"


@dataclass(frozen=True)
class _Header:
    delimiter: str
    line: int
    names: list[str]  # as written, in lower case

    def places(self, column: str, others: Sequence[str]) -> list[int]:
        """Returns the positions of the heading `column`, or if it is absent, of its alternative headings `others`."""
        wanted = [column] if column in self.names else others
        return [place for place, name in enumerate(self.names) if name in wanted]


def read_table(path: str | os.PathLike[str], columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Returns the rows under the header that names `columns` (given in lower case), each of which must be filled.

    The separator, letter case, column order, other columns, rows above the header and empty rows make no difference.
    """
    return list(iter_table(path, columns, optional))


def iter_table(
    path: str | os.PathLike[str], columns: Sequence[str], optional: Sequence[str] = (), others: _Headings | None = None
) -> Iterator[Row]:
    """Like `read_table`, but yields rows. `others` gives alternative headings for each column."""
    path, others = Path(path), others or {}
    text = _read_text(path)
    header = _find_header(path, text, columns, optional, others)
    places = {name: place for name in (*columns, *optional) for place in header.places(name, others.get(name, ()))}
    for line, cells in _records(path, text, header.delimiter):
        if line <= header.line or not any(cells):
            continue
        found = {name: cells[place] if place < len(cells) else "" for name, place in places.items()}
        if all(cell.casefold() == header.names[places[name]] for name, cell in found.items()):
            continue  # a repeated header, from concatenated files
        marked = {name: cell[1:] for name, cell in found.items() if cell.startswith("'")}
        row = Row(path, line, dict.fromkeys(optional, "") | found | marked, tuple(marked))
        if any(cells[len(header.names) :]):
            raise UsageError(
                f"{row.where}: more cells than the header has. Put quotes round a cell that holds {header.delimiter!r}."
            )
        if empty := [name for name in columns if not row[name]]:
            raise UsageError(f"{row.where}: no {' or '.join(empty)} is given. Fill that in, or delete the row.")
        yield row


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Whether the file is a table with this header, whatever its rows hold."""
    try:
        _find_header(path, _read_text(path), columns, ())
    except UsageError:
        return False
    return True


def write_table(path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Writes a new file. The byte-order mark tells Excel that it is UTF-8."""
    Path(path).write_text(_format([columns, *rows], ","), encoding="utf-8-sig", newline="")


def append_table(path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Appends rows using the file's existing separator and column order, or creates the file."""
    path = Path(path)
    text = _read_text(path) if path.exists() else ""
    if text.strip():
        header = _find_header(path, text, columns, ())
        by_name = (dict(zip(columns, row, strict=True)) for row in rows)
        addition = _format(([row.get(name) for name in header.names] for row in by_name), header.delimiter)
        addition = addition if text.endswith("\n") else "\n" + addition
    else:
        addition = _format([columns, *rows], ",")
    with path.open("ab", buffering=0) as file:  # one write, so that jobs which end together do not interleave
        file.write(addition.encode())


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each record's first line number and its trimmed cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {line}: {error}. Look for a quote that is never closed.") from None


def _find_header(
    path: Path, text: str, columns: Sequence[str], optional: Sequence[str], others: _Headings | None = None
) -> _Header:
    """Picks the separator and header row that match the most column names."""
    wanted = {name: (others or {}).get(name, ()) for name in (*columns, *optional)}

    def fit(header: _Header) -> tuple[int, int]:
        return sum(bool(header.places(*each)) for each in wanted.items()), len(wanted.keys() & header.names)

    candidates = [
        _Header(delimiter, line, [unicodedata.normalize("NFKC", cell).casefold() for cell in cells])
        for delimiter in _DELIMITERS
        for line, cells in islice(_records(path, text, delimiter), _HEADER_WITHIN_ROWS)
    ]
    header = max(candidates, key=fit, default=_Header(",", 0, []))
    if missing := [name for name in columns if not header.places(name, wanted[name])]:
        raise UsageError(
            f"{path} has no column named {' or '.join(missing)}. Start it with the header {','.join(columns)}."
        )
    for name in sorted(wanted):
        if len(found := [header.names[place] for place in header.places(name, wanted[name])]) > 1:
            raise UsageError(
                f"{path}, line {header.line}: two columns are named {' and '.join(dict.fromkeys(found))}. Name only "
                f"the right one {name}."
            )
    return header


def _format(rows: Iterable[Sequence[Cell]], delimiter: str) -> str:
    text = io.StringIO()
    # All text is quoted: a spreadsheet that splits at another separator must not find a formula inside a cell.
    csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _as_text(cell: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate or reformat. `read_table` removes it."""
    cell = escaped(cell)
    survives = (cell[:1].isalpha() and not _TRUTH_OR_DATE.fullmatch(cell)) or _PLAIN_INTEGER.fullmatch(cell)
    return cell if survives or not cell else f"'{cell}"
