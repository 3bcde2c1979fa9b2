"""Sorts the scored photos by class and group."""

from collections import defaultdict
from pathlib import Path

from ..._labels.groups import Photo, read_groups
from ..._support.messages import first_few
from ...errors import UsageError
from ...pack import Pack
from .photos import Photos

Groups = dict[str, dict[tuple[str, str], list[int]]]  # by split, then by class and group: places among its photos


def group_photos(path: Path, pack: Pack, photos: Photos) -> Groups:
    """A split of which no photo has a group is left out. One of which only some have is refused."""
    # The training photos are listed too, so that their rows are not taken for scored photos of the same name.
    known = [Photo(split, key) for split in pack.splits for key in pack.split(split).keys]
    group_of = dict(zip(known, read_groups(path, known), strict=True))
    groups: Groups = {}
    for split, part in photos.scored.items():
        keys = part.keys(pack)
        missing = [key for key in keys if group_of[Photo(part.split, key)] is None]
        if len(missing) == len(keys):
            continue
        if missing:
            raise UsageError(
                f"{path} gives no group for {len(missing):,} of the {split} photos: {first_few(missing)}. "
                "Give each a row."
            )
        cells = defaultdict(list)
        for place, (key, label) in enumerate(zip(keys, part.labels, strict=True)):
            cells[pack.classes[label], str(group_of[Photo(part.split, key)])].append(place)
        groups[split] = dict(sorted(cells.items()))
    if not groups:
        example = photos.val.keys(pack)[0]
        raise UsageError(f"{path} gives no group for any photo that is scored, such as {example}. Give each a row.")
    return groups
