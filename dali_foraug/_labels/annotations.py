"""Pairs a user's masks, boxes and polygons with photos, by their names."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import TypeVar

from .._support.messages import first_few
from .._support.spelling import composed
from ..errors import UsageError
from .files import SPLIT_BY_NAME, Photo, stem_of
from .folders import walk
from .matching import PhotoMatcher

_SUFFIX_START = re.compile(r"[_.\- ]")

T = TypeVar("T")


def files_below(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise UsageError(f"there is no {'file' if folder.suffix else 'folder'} {folder}. Check the path.")
    return (folder / name for name in walk(folder))


def match_to_photos(annotations: Mapping[str, T], photos: Sequence[Photo], what: str, source: Path) -> dict[str, T]:
    """Takes annotations keyed by file name, and returns them keyed by `Photo.key`.

    A name may omit the photo's folders, or have extra leading ones. All names may share a suffix such as _mask.
    """
    if not annotations:
        hint = "Name a COCO file itself, not its folder" if any(source.glob("*.json")) else "Check the path"
        raise UsageError(f"there are no {what} in {source}. {hint}.")
    matcher = _matcher(photos, SPLIT_BY_NAME.get(source.name.lower()))
    stems = {name: composed(name.replace("\\", "/").rpartition(".")[0] or name) for name in annotations}
    file_stems = {stem for photo in photos for stem in _file_stems(photo)}
    suffixes = {name: _suffixes(stem, file_stems) for name, stem in stems.items()}
    suffix = _shared_suffix(suffixes.values(), what, source)
    names: dict[str, str] = {}
    for name, stem in stems.items():
        if not stem.endswith(suffix):
            continue
        _, found = next(matcher.fits(stem.removesuffix(suffix)), ("", []))
        keys = [photos[each].key for each in found]
        if len(keys) > 1:
            raise UsageError(f"{name} in {source} may belong to {first_few(keys)}. Put the photo's folders before it.")
        if keys and names.setdefault(keys[0], name) != name:
            raise UsageError(f"{names[keys[0]]} and {name} in {source} both belong to {keys[0]}. Remove one.")
    if not names:
        raise UsageError(
            f"the {what} in {source} match no photo: they are named like {next(iter(annotations))}, and the photos "
            f"like {photos[0].key}. Give each its photo's stem, in the same letter case."
        )
    # A name such as a_mask_2.png is a second object. Others, such as a_overlay.png, are no annotations.
    used = set(names.values())
    if more := [name for name, own in suffixes.items() if name not in used and _is_numbered(own, suffix)]:
        raise UsageError(
            f"{first_few(more)} in {source} have a photo's name and a number. A photo takes one of the {what}: unite "
            "those that belong together, or move these away."
        )
    return {key: annotations[name] for key, name in names.items()}


def _matcher(photos: Sequence[Photo], own_split: str | None) -> PhotoMatcher:
    classes = {photo.class_name for photo in photos}

    def names(photo: Photo) -> set[str]:
        endings = {photo.stem, f"{photo.class_name}/{photo.stem}", *_file_stems(photo)}
        # A labels file may give a photo another split than the folder that it and its mask lie in.
        lies_in = (SPLIT_BY_NAME.get(folder.lower()) for folder in os.fspath(photo.path).split("/")[-3:-1])
        starts = ["", *(f"{split}/" for split in {photo.split, *lies_in} if split)]
        # Backslashes become slashes, as they do in the annotations' names.
        return {f"{start}{ending}".replace("\\", "/") for start in starts for ending in endings}

    def spellings(stem: str) -> list[str]:
        first, slash, rest = stem.partition("/")
        split = SPLIT_BY_NAME.get(first.lower()) if slash else None
        return [f"{own_split}/{stem}", f"{split}/{rest}" if split else stem, stem]

    return PhotoMatcher(map(names, photos), spellings, lambda step: step in classes or step.lower() in SPLIT_BY_NAME)


def _file_stems(photo: Photo) -> tuple[str, str]:
    """Returns the last part of the key and the file's stem. Photos that share a stem keep their suffixes in the key."""
    return photo.stem.rpartition("/")[2], stem_of(os.path.basename(photo.path))


def _suffixes(stem: str, file_stems: Set[str]) -> list[str]:
    """Returns each suffix, possibly empty, whose removal leaves the file stem of a photo."""
    name = stem.rpartition("/")[2]
    cuts = [len(name), *(match.start() for match in _SUFFIX_START.finditer(name))]
    return [name[cut:] for cut in cuts if name[:cut] in file_stems]


def _is_numbered(suffixes: list[str], shared: str) -> bool:
    """Whether a name ends with the shared suffix and a number, as a_mask_2 and "a (2)" do."""
    return shared not in suffixes and any(re.fullmatch(rf"{re.escape(shared)}\W*_?\d+\)?", own) for own in suffixes)


def _shared_suffix(suffixes: Iterable[list[str]], what: str, source: Path) -> str:
    """Returns the suffix that most annotation names have."""
    counts = Counter(suffix for own in suffixes for suffix in own)
    most = max(counts.values(), default=0)
    best = sorted(suffix for suffix, count in counts.items() if count == most)
    # Downloaded data sets may keep a.jpg, a_mask.png and a_overlay.png side by side.
    best = [suffix for suffix in best if "mask" in suffix.lower()] or best
    if len(best) > 1 and best[0]:
        raise UsageError(f"the {what} in {source} come with the suffixes {first_few(best)}. Give a folder of one kind.")
    return best[0] if best else ""
