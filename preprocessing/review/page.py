"""The review page: `page.html` with a row of data for each photo. The pictures stay in their own files."""

import json
import os
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

from dali_foraug._cutouts.journal import Entry
from dali_foraug._cutouts.rejected import line_for, rejected_lines
from dali_foraug._labels.files import Photo

from ..output import Output
from .notes import Review
from .thumbnails import needs_thumbnail

PAGE_NAME = "review.html"
_DOUBTFUL, _MISSED, _OTHER = range(3)  # as in page.html


def write_page(
    output: Output,
    review: Review,
    photos: Sequence[Photo],
    entries: Mapping[str, Entry],
    rejected: Set[str],
    upright: bool,
) -> None:
    """`review` includes the rejected photos, so that the user can undo a rejection."""
    by_key = {photo.key: photo for photo in photos}
    uncut = {key: "not cut, since it was rejected" for key in sorted(rejected) if key in by_key and key not in entries}
    folders: dict[str, int] = {}
    rows: list[tuple[str | int, ...]] = []
    for kind, notes in (_DOUBTFUL, review.doubtful), (_MISSED, review.missed | uncut), (_OTHER, review.others):
        for key, note in notes.items():
            photo = by_key[key]
            if needs_thumbnail(photo, entries.get(key), upright):
                rows.append((line_for(key), kind, note))
            else:
                folder, _, file = photo.path.rpartition("/")
                rows.append((line_for(key), kind, note, folders.setdefault(folder, len(folders)), file))
    home = output.path.resolve()
    data = {
        "hasBackgrounds": output.has_backgrounds,
        # Read again, since the list may have grown during a run of days.
        "lines": [(line, key and line_for(key)) for line, key in rejected_lines(output.path, check=False)],
        # The relative path works if both folders are moved or remounted, and the absolute path if only the output is.
        "folders": [(os.path.relpath(path, home), path) for path in map(os.path.realpath, folders)],
        "rows": rows,
    }
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # or a name could close the <script>
    template = Path(__file__).with_name("page.html").read_bytes()
    output.write(output.path / PAGE_NAME, template.replace(b"{{data}}", text.encode()))
