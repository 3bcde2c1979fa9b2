"""Recognises masks that lie among a class's photos, where they would pass for photos."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..._labels.files import is_image_name, stem_of, suffix_of
from ..image_files import BadImage, opened, read_file

_MASK_ENDING = re.compile(r"[_.\- ]mask(?:_\d+)?$", re.IGNORECASE)


def masks_among(folder: Path, names: list[str]) -> set[str]:
    """A mask is named for a photo: as masks/a.png or a_mask.png, or as a.png in grey or a palette beside a.jpg."""
    marked = {
        name
        for name in names
        if "mask" in name.lower() and is_image_name(name)
        if _MASK_ENDING.search(stem_of(name)) or {"mask", "masks"} & set(name.lower().split("/")[:-1])
    }
    pngs = {stem_of(name): name for name in names if suffix_of(name) == ".png" and name not in marked}
    if not (marked or pngs):
        return set()
    photos = [name for name in names if is_image_name(name) and name not in marked]
    stems = {PurePosixPath(name).stem for name in photos} if marked else set()
    twins = {pngs.get(stem_of(name)) for name in photos if suffix_of(name) != ".png"}
    return {name for name in marked if _MASK_ENDING.sub("", PurePosixPath(name).stem) in stems} | {
        name for name in twins if name and _has_one_channel(folder / name)
    }


def _has_one_channel(path: Path) -> bool:
    with suppress(BadImage), opened(read_file(path)) as image:
        return len(image.getbands()) == 1
    return False
