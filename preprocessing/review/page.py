"""The review page: the files in `browser`, with a row of data for each photo. The pictures stay in their own files."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

from dali_foraug._cutouts.journal import DONE, JOURNAL_NAME, Entry, journal_files
from dali_foraug._cutouts.rejected import REJECTED_NAME, line_for, rejected_lines
from dali_foraug._labels.files import Photo

from ..output import Output
from .notes import Review
from .thumbnails import needs_thumbnail

PAGE_NAME = "review.html"
_DOUBTFUL, _MISSED, _OTHER, _NO_PHOTO = range(4)  # as in rows.js
_BROWSER = Path(__file__).with_name("browser")


def write_page(
    output: Output,
    review: Review,
    photos: Sequence[Photo],
    entries: Mapping[str, Entry],
    rejected: Set[str],
    upright: bool,
) -> None:
    """`review` includes the rejected photos, and every line of the list gets a row, so that each can be taken back."""
    by_key = {photo.key: photo for photo in photos}
    # Read again, since the list may have grown during a run of days.
    lines = list(rejected_lines(output.path))
    listed = {key for _, key in lines if key}
    uncut = dict.fromkeys(
        sorted((by_key.keys() & (listed | rejected)) - entries.keys()), "not cut, since it was rejected"
    )
    folders: dict[str, int] = {}
    rows: list[tuple[str | int, ...]] = []
    for kind, notes in (_DOUBTFUL, review.doubtful), (_MISSED, review.missed | uncut), (_OTHER, review.others):
        for key, note in notes.items():
            photo, entry = by_key[key], entries.get(key)
            row = line_for(key), kind, note, _stamp(key, entry)
            if needs_thumbnail(photo, entry, upright):
                rows.append(row)
            else:
                folder, _, file = photo.path.rpartition("/")
                rows.append((*row, folders.setdefault(folder, len(folders)), file))
    no_photo = f"in {REJECTED_NAME}, but no photo has this name"
    rows += [(line_for(key), _NO_PHOTO, no_photo, 0) for key in sorted(listed - by_key.keys())]
    home = output.path.resolve()
    data = {
        "hasBackgrounds": output.has_backgrounds,
        "lines": [(line, key and line_for(key)) for line, key in lines],
        # The relative path works if both folders are moved or remounted, and the absolute path if only the output is.
        "folders": [(os.path.relpath(path, home), path) for path in map(os.path.realpath, folders)],
        "rows": rows,
    }
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c").encode()  # or a name could end the <script>
    first_journal = min((path.name for path in journal_files(output.path)), default="")  # is unique
    parts = {path.name.encode(): path.read_bytes() for path in _BROWSER.iterdir()} | {
        b"data": text,
        b"output": b"%d" % zlib.crc32(os.fsencode(first_journal)),
        b"edition": b"%d" % zlib.crc32(text),
    }
    output.write(output.path / PAGE_NAME, re.sub(rb"{{([\w.]+)}}", lambda match: parts[match[1]], parts[b"page.html"]))
    output.write(output.path / JOURNAL_NAME / "edition.js", b"noticeEdition(%(output)s, %(edition)s);" % parts)


def _stamp(key: str, entry: Entry | None) -> int:
    """A number that changes with the cut-out but not with its name, or 0 for none. JavaScript holds its 48 bits."""
    if entry is None or entry.status != DONE:
        return 0
    facts = entry.content.checksum if entry.content else key, entry.mask and entry.mask.checksum, entry.ratio
    return int.from_bytes(hashlib.blake2b(ascii(facts).encode(), digest_size=6).digest(), "big")
