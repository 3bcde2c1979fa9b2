"""The journal in which `segment` records each photo's outcome, and what it came from. `pack` reads it too."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .._support.spelling import composed
from ..errors import UsageError
from .fingerprints import Fingerprint

JOURNAL_NAME = "journal"
REMOVED_NAME = "removed"
ENTRY_NAME = "entry.jsonl"  # the line of a cut-out that is set aside, among its files
DONE, NOTHING_FOUND, FAILED = "done", "nothing found", "failed"
OUTDATED = "outdated"  # to be cut again
GONE = "gone"  # withdraws the earlier lines of a name whose photo was moved, replaced or deleted


class Entry(NamedTuple):
    """One photo's journal entry. Outputs before version 4 have no field from `content` on."""

    status: str
    ratio: float = 0.0
    reason: str = ""
    sideways: bool | None = None  # whether the photo was segmented without applying its EXIF rotation
    edge_share: float = 0.0
    pieces: int = 1
    probabilities: list[float] | None = None  # of the class, on the foreground and on the background
    predicted_iou: float | None = None  # SAM 2's own rating of the mask
    prompts: int = 0  # the checksum of its class's prompts
    content: Fingerprint | None = None  # the photo's
    folder: str = ""  # the folder of all photos, relative to the output
    file: str = ""  # the photo's path in that folder
    size: tuple[int, int] | None = None  # as it was turned, before it was shrunk
    turn: int | None = None  # the transpose that its EXIF asks for, in Pillow's numbers
    annotation: str = ""  # the checksum of what the output's own masks or boxes gave for it
    source: str = ""  # where those were, relative to the output, if they had it
    rescue: str = ""  # the same checksum for the masks or boxes of a retry
    mask: Fingerprint | None = None  # the kept mask's
    is_edited: bool = False  # whether the user made that mask
    is_lasting: bool = False  # whether it failed for a fault in its files, so would fail again


def latest_entries(folder: Path) -> dict[str, Entry]:
    """A photo's last line overrides its earlier ones."""
    entries = {key: entry for path in journal_files(folder) for key, entry in read_lines(path)}
    return {key: entry for key, entry in entries.items() if entry.status != GONE}


def set_aside_entries(folder: Path) -> list[tuple[Path, str, Entry]]:
    """The folder, key and entry of each cut-out whose photo is gone."""
    paths = sorted((folder / REMOVED_NAME).rglob(ENTRY_NAME))
    return [(path.parent, key, entry) for path in paths for key, entry in read_lines(path)]


def journal_files(folder: Path) -> list[Path]:
    return sorted((folder / JOURNAL_NAME).glob("*.jsonl"))


def journal_line(key: str, entry: Entry) -> str:
    facts = {name: value for name, value in entry._asdict().items() if value != Entry._field_defaults.get(name)}
    return json.dumps({"photo": key, **facts}) + "\n"


def read_lines(path: Path) -> Iterator[tuple[str, Entry]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError):
                continue  # truncated by a killed process, or still being written
            try:
                key, entry = composed(fields.pop("photo")), _entry(fields)
                is_sound = key.count("/") >= 2 and {"", ".", ".."}.isdisjoint(key.split("/")) and _is_sound(entry)
            except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
                is_sound = False
            if not is_sound:
                raise UsageError(f"line {number} of {path} is damaged. Delete that line to have its photo done again.")
            yield key, entry


def _entry(fields: dict[str, Any]) -> Entry:
    for name in fields.keys() & {"content", "mask"}:
        size, time, checksum = fields[name]
        fields[name] = Fingerprint(int(size), int(time), bytes.fromhex(checksum).hex())
    for name in fields.keys() & {"status", "folder", "source"}:
        fields[name] = sys.intern(fields[name])  # most photos share these
    if "size" in fields:
        width, height = map(int, fields["size"])
        fields["size"] = width, height
    return Entry(**fields)


def _is_sound(entry: Entry) -> bool:
    """Whether the entry's values are valid. A value of the wrong type may raise instead."""
    on_foreground, on_background = entry.probabilities or (0, 0)
    numbers = entry.pieces, entry.edge_share, entry.predicted_iou or 0, entry.prompts, on_foreground, on_background
    is_known = entry.status in (DONE, NOTHING_FOUND, FAILED, OUTDATED, GONE)
    is_text = isinstance(entry.reason, str) and isinstance(entry.file, str)
    return is_known and is_text and 0 <= entry.ratio <= 1 and not any(map(math.isinf, numbers))
