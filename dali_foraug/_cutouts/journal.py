"""Reads the journal in which `segment` records each photo's outcome. Both `segment` and `pack` use it."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._support.spelling import composed
from ..errors import UsageError

JOURNAL_NAME = "journal"
DONE, NOTHING_FOUND, FAILED = "done", "nothing found", "failed"


class Entry(NamedTuple):
    """One photo's journal entry. Version 1 of `segment`'s output has only the first three fields."""

    status: str
    ratio: float = 0.0
    reason: str = ""
    sideways: bool | None = None  # whether the photo was segmented without applying its EXIF rotation
    edge_share: float = 0.0
    pieces: int = 1
    probabilities: list[float] | None = None  # of the class, on the foreground and on the background


def read_journal(folder: Path) -> Iterator[tuple[str, int, Entry]]:
    """Yields each line's photo key, prompt checksum and entry. A photo's last line overrides its earlier ones."""
    for path in sorted((folder / JOURNAL_NAME).glob("*.jsonl")):
        yield from _read_file(path)


def latest_entries(folder: Path) -> dict[str, Entry]:
    return {key: entry for key, _, entry in read_journal(folder)}


def _read_file(path: Path) -> Iterator[tuple[str, int, Entry]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError):
                continue  # truncated by a killed process, or still being written
            try:
                key, prompts, entry = composed(fields.pop("photo")), int(fields.pop("prompts")), Entry(**fields)
                is_sound = key.count("/") >= 2 and _is_sound(entry)
            except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
                is_sound = False
            if not is_sound:
                raise UsageError(f"line {number} of {path} is damaged. Delete that line to have its photo done again.")
            yield key, prompts, entry


def _is_sound(entry: Entry) -> bool:
    """Whether the entry's values are valid. A value of the wrong type may raise instead."""
    on_foreground, on_background = entry.probabilities or (0, 0)
    numbers = entry.pieces, entry.edge_share, on_foreground, on_background
    is_known = entry.status in (DONE, NOTHING_FOUND, FAILED) and isinstance(entry.reason, str)
    return is_known and 0 <= entry.ratio <= 1 and not any(map(math.isinf, numbers))
