"""`compare`'s groups file: a labels file with a `group` column."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._support.messages import first_few
from .._support.spelling import composed, escaped, lookalike_key, lookup_key
from .._support.spreadsheet import Row, iter_table
from ..errors import UsageError
from .files import SPLIT_BY_NAME, as_class_name, stem_of
from .labels import OTHER_HEADINGS, folded_stem
from .matching import PhotoMatcher, tails


class Photo(NamedTuple):
    split: str
    key: str  # "class/stem"


def read_groups(path: Path, photos: Sequence[Photo]) -> list[str | None]:
    """Returns each photo's group, or None. A row's `class` and `split` only tell apart photos of one name."""
    names = [escaped(f"{photo.split}/{photo.key}") for photo in photos]
    matcher = PhotoMatcher(
        (tails(folded_stem(name)) for name in names),
        lambda stem: [folded_stem(stem)],
        is_kept=lambda step: step in SPLIT_BY_NAME,
    )
    groups: list[str | None] = [None] * len(photos)
    spellings: dict[str, str] = {}
    for row in iter_table(path, ("file",), ("class", "split", "group"), OTHER_HEADINGS):
        if not row["group"]:
            continue
        group = spellings.setdefault(lookalike_key(row["group"]), row["group"])
        *folders, file = composed(row["file"]).replace("\\", "/").split("/")
        stem = "/".join([*(SPLIT_BY_NAME.get(each.lower(), each) for each in folders), stem_of(file)])
        found = next((places for _, places in matcher.fits(stem)), [])
        if len(found) > 1 and len(found := [each for each in found if _fits(row, photos[each])]) > 1:
            raise UsageError(
                f"{row.where}: {row['file']} may be any of {first_few([names[each] for each in found])}. "
                "Write its folders, or give its class and split."
            )
        for place in found:
            if groups[place] not in (None, group):
                raise UsageError(f"{row.where}: {names[place]} is already in {groups[place]!r}. Leave it one group.")
            groups[place] = group
    if not spellings:
        raise UsageError(
            f"{path} gives no groups. Add a column named group, with a name for each photo's surroundings."
        )
    return groups


def _fits(row: Row, photo: Photo) -> bool:
    is_its_class = (
        len({lookup_key(as_class_name(escaped(name))) for name in (row["class"], photo.key.partition("/")[0])}) == 1
    )
    is_its_split = SPLIT_BY_NAME.get(row["split"].lower()) == photo.split
    return (is_its_class or not row["class"]) and (is_its_split or not row["split"])
