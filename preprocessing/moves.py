"""Lets cut-outs follow their photos, which are known by their content.

A cut-out whose photo has left its name is set aside, and one that is set aside returns to any photo with its checksum.
That covers moves, swaps, and photos that come back weeks later. Each step can be repeated after a kill.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from dali_foraug._cutouts.fingerprints import Fingerprint, fingerprint, in_threads, same_content
from dali_foraug._cutouts.journal import (
    ENTRY_NAME,
    FAILED,
    GONE,
    OUTDATED,
    REMOVED_NAME,
    Entry,
    journal_line,
    latest_entries,
    set_aside_entries,
)
from dali_foraug._cutouts.rejected import read_rejected
from dali_foraug._labels.files import Photo

from .output import Output, fits_a_file_name

_REJECTED_MARK = "rejected"
# Among copies of one photo, a cut-out goes to the one with its key, or else with its file name, or else to any.
_LIKENESSES: Sequence[Callable[[str], str]] = (lambda key: key, os.path.basename, lambda _: "")


class _SetAside(NamedTuple):
    folder: Path
    key: str
    entry: Entry


_Match = tuple[Photo, Fingerprint | None, _SetAside]


def follow_photos(output: Output, photos: Sequence[Photo]) -> tuple[int, int]:
    """Returns how many photos got their cut-outs back, and how many names lost theirs for good."""
    with output.locked():  # the first shard does the work, and the others find none
        entries = latest_entries(output.path)
        left = _find_left(output, photos, entries)
        _set_aside(output, {key: entries.pop(key, None) for key in sorted(left)})
        unknown = [photo for photo in photos if _is_unknown(entries.get(photo.key)) and fits_a_file_name(photo)]
        matches = _match(output, unknown)
        _bring_back(output, matches)
    return len(matches), len(left - {aside.key for _, _, aside in matches})


def _is_unknown(entry: Entry | None) -> bool:
    return entry is None or (entry.status == FAILED and entry.content is None)


def _find_left(output: Output, photos: Sequence[Photo], entries: Mapping[str, Entry]) -> set[str]:
    """Returns the keys whose photos are gone or changed, and notes the new time or path of those that are not."""
    known = [photo for photo in photos if photo.key in entries and entries[photo.key].content]
    contents = in_threads(lambda photo: fingerprint(photo.path, entries[photo.key].content), known)
    left = set()
    for photo, content in zip(known, contents, strict=True):
        entry = entries[photo.key]
        if not same_content(content, entry.content):
            left.add(photo.key)
        elif entry.status != OUTDATED and (now := output.located(entry, photo, content)) != entry:
            output.note(photo.key, now)
    splits = {photo.split for photo in photos}
    for key in (entries.keys() | output.keys_with_files()) - {photo.key for photo in photos}:
        # Each split may be cut from a folder of its own into one output.
        if key.partition("/")[0] in splits or not output.is_from_elsewhere(entries.get(key)):
            left.add(key)
    return left


def _set_aside(output: Output, entries: Mapping[str, Entry | None]) -> None:
    rejected = read_rejected(output.path)
    for key, entry in entries.items():
        output.mark_unfinished()
        if entry and (entry.content or entry.status != FAILED):
            folder = output.path / REMOVED_NAME / key / (entry.content.checksum[:16] if entry.content else "unsummed")
            output.write(folder / ENTRY_NAME, journal_line(key, entry).encode())
            if key in rejected:
                (folder / _REJECTED_MARK).touch()
            output.set_aside(key, folder)
        else:
            output.set_aside(key)
    output.change_rejected(lift=entries.keys())
    for key in entries:
        output.note(key, Entry(GONE))


def _match(output: Output, photos: Sequence[Photo]) -> list[_Match]:
    found = [_SetAside(*each) for each in set_aside_entries(output.path)] if photos else []
    waiting = [(aside.entry.content, aside) for aside in found if aside.entry.content]
    # An entry from before version 4 can only return to its own name, as after a run on the wrong folder.
    by_key = {aside.key: aside for aside in found if not aside.entry.content}
    matches: list[_Match] = [(photo, None, by_key[photo.key]) for photo in photos if photo.key in by_key]
    if not waiting:
        return matches
    sizes, photos = {content.size for content, _ in waiting}, [photo for photo in photos if photo.key not in by_key]
    contents = in_threads(lambda photo: _fingerprint_if_sized(photo, sizes), photos)
    unmatched = {photo: content for photo, content in zip(photos, contents, strict=True) if content}
    for likeness in _LIKENESSES:
        groups = defaultdict(list)
        for content, aside in waiting:
            groups[content.checksum, likeness(aside.key)].append((content, aside))
        for photo, content in list(unmatched.items()):
            if group := groups.get((content.checksum, likeness(photo.key))):
                matches.append((photo, unmatched.pop(photo), group.pop()[1]))
        waiting = [each for group in groups.values() for each in group]
    return matches


def _fingerprint_if_sized(photo: Photo, sizes: Set[int]) -> Fingerprint | None:
    try:
        return fingerprint(photo.path) if os.path.getsize(photo.path) in sizes else None
    except OSError:
        return None


def _bring_back(output: Output, matches: Sequence[_Match]) -> None:
    output.change_rejected(add={photo.key for photo, _, aside in matches if (aside.folder / _REJECTED_MARK).exists()})
    for photo, content, aside in matches:
        output.mark_unfinished()
        output.bring_back(photo.key, aside.folder)
        # With no `source`, the cut-out stays even if its annotation still has the old name.
        output.note(photo.key, output.located(aside.entry, photo, content)._replace(source="", is_lasting=False))
        for name in ENTRY_NAME, _REJECTED_MARK:
            (aside.folder / name).unlink(missing_ok=True)
        output.vacate(aside.folder)
