"""Checks for `pack` that an output is finished, and that its cut-outs still belong to their photos."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .._support.messages import first_few
from ..errors import UsageError
from .fingerprints import fingerprint, in_threads, same_content
from .journal import DONE, JOURNAL_NAME, latest_entries
from .record import read_record

MASKS_NAME = "masks"


class PackedPair(NamedTuple):
    key: str
    lacks_original: bool  # whether originals are given for its split, and none has its name
    original: str | None  # the path of its original, if that is a file of its own


def kept_mask_path(folder: Path, key: str) -> Path:
    return folder / MASKS_NAME / f"{key}.png"


def unfinished_mark(folder: Path) -> Path:
    """This file exists from a run's first change until all shards have tried every photo."""
    return folder / JOURNAL_NAME / "unfinished"


def check_finished(folder: Path) -> None:
    if unfinished_mark(folder).exists():
        raise UsageError(
            f"{folder} is unfinished: segment is still running, was stopped, or lost a shard. Run its command again, "
            "which resumes."
        )


def check_current(folder: Path, pairs: Iterable[PackedPair]) -> None:
    """A pair with no original is checked against the photo that it was cut from, if that one's folder is at hand."""
    if (record := read_record(folder)) is None:
        return
    entries, home = latest_entries(folder), folder.resolve()
    is_at_hand = cache(lambda photos: os.path.isdir(home / photos))

    def fault_of(pair: PackedPair) -> str | None:
        entry, path = entries.get(pair.key), pair.original
        if pair.lacks_original:
            return "no original has its split, class and name"
        if entry is None or entry.status != DONE:
            return "segment did not cut it under that name" if record.version >= 4 else None
        if path is None and entry.content and is_at_hand(entry.folder):
            path = os.path.normpath(home / entry.folder / entry.file)
        if path and entry.content and not same_content(now := fingerprint(path, entry.content), entry.content):
            return f"{path} {'is not the photo that was cut' if now else 'is gone, or cannot be read'}"
        mask = entry.mask and fingerprint(kept_mask_path(folder, pair.key), entry.mask)
        return "its mask was edited" if mask and not same_content(mask, entry.mask) else None

    def describe(pair: PackedPair) -> str | None:
        return (fault := fault_of(pair)) and f"{pair.key} ({fault})"

    if stale := list(filter(None, in_threads(describe, pairs))):
        raise UsageError(
            f"{folder} is out of date for {len(stale):,} of its cut-outs: {first_few(stale, most=3)}. Run segment "
            "again, which follows the changes, with the same photos and --labels as pack."
        )
