"""`compare`'s groups file: a labels file with a `group` column."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._support.messages import first_few
from .._support.spelling import composed, escaped, lookalike_key, lookup_key
from .._support.spreadsheet import iter_table
from ..errors import UsageError
from .files import SPLIT_BY_NAME, as_class_name, stem_of
from .labels import OTHER_HEADINGS, folded_stem
from .matching import PhotoMatcher, tails


class Photo(NamedTuple):
    split: str
    key: str  # "class/stem"


def read_groups(path: Path, photos: Sequence[Photo]) -> list[str | None]:
    """Returns each photo's group, or None. A row's `class` only tells apart photos of one name."""
    names = [f"{photo.split}/{photo.key}" for photo in photos]
    keys = (tails(folded_stem(escaped(photo.key))) for photo in photos)
    matcher = PhotoMatcher(keys, lambda stem: [folded_stem(stem)], is_kept=lambda _: False)
    groups: list[str | None] = [None] * len(photos)
    spellings: dict[str, str] = {}
    for row in iter_table(path, ("file",), ("class", "split", "group"), OTHER_HEADINGS):
        if not row["group"]:
            continue
        group = spellings.setdefault(lookalike_key(row["group"]), row["group"])
        *folders, file = composed(row["file"]).replace("\\", "/").split("/")
        # The column outranks a folder's name, as in pack.
        split = next(filter(None, (SPLIT_BY_NAME.get(each.lower()) for each in (row["split"], *folders[::-1]))), None)
        fits = (places for _, places in matcher.fits("/".join([*folders, stem_of(file)])))
        found = next(filter(None, ([at for at in places if split in (None, photos[at].split)] for places in fits)), [])
        if len(found) > 1 and row["class"]:
            found = [at for at in found if _class_key(photos[at].key.partition("/")[0]) == _class_key(row["class"])]
        if len(found) > 1:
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


def _class_key(name: str) -> str:
    return lookup_key(as_class_name(escaped(name)))
