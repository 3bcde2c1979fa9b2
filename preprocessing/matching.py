"""Pairs the names in a user's annotations with photos and classes."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from dali_foraug.errors import UsageError
from dali_foraug.messages import first_few
from dali_foraug.packing.names import SPLIT_BY_NAME, composed, is_hidden, stem_of
from dali_foraug.packing.photos import Photo

log = logging.getLogger("dali_foraug")

_SUFFIX_START = re.compile(r"[_.\- ]")

T = TypeVar("T")


def loosely(name: str) -> str:
    """Spreadsheets save the class 007 as 7, and people type Hot dog for hot_dog."""
    words = unicodedata.normalize("NFKC", name).replace("_", " ").casefold().split()
    return re.sub(r"^0+(?=\d+$)", "", " ".join(words))


def files_below(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        raise UsageError(f"there is no {'file' if folder.suffix else 'folder'} {folder}. Check the path.")
    for root, folders, names in os.walk(folder, followlinks=True):
        # A link back to a folder above would never end.
        folders[:] = sorted(
            name
            for name in folders
            if not is_hidden(name) and not Path(root).resolve().is_relative_to(Path(root, name).resolve())
        )
        yield from (Path(root, name) for name in sorted(names) if not is_hidden(name))


def match_to_photos(annotations: Mapping[str, T], photos: Sequence[Photo], what: str, source: Path) -> dict[str, T]:
    """From annotations by file name to annotations by photo key.

    A name may leave out the photo's folders, or have others before them. All names may share a suffix such as _mask.
    """
    if not annotations:
        hint = "Name a COCO file itself, not its folder" if any(source.glob("*.json")) else "Check the path"
        raise UsageError(f"there are no {what} in {source}. {hint}.")
    index = _PhotoIndex(photos)
    stems = {name: composed(name.replace("\\", "/").rpartition(".")[0] or name) for name in annotations}
    suffix = _shared_suffix(list(stems.values()), index, what, source)
    own_split = SPLIT_BY_NAME.get(source.name.lower())
    names: dict[str, str] = {}
    for name, stem in stems.items():
        if not stem.endswith(suffix):
            continue
        keys = index.find(stem.removesuffix(suffix), own_split)
        if len(keys) > 1:
            raise UsageError(f"{name} in {source} may belong to {first_few(keys)}. Put the photo's folders before it.")
        if keys and names.setdefault(keys[0], name) != name:
            raise UsageError(f"{names[keys[0]]} and {name} in {source} both belong to {keys[0]}. Remove one.")
    if not names:
        raise UsageError(
            f"the {what} in {source} match no photo: they are named like {next(iter(annotations))}, and the photos "
            f"like {photos[0].key}. Give each its photo's stem, in the same letter case."
        )
    if suffix:
        log.warning("the %s in %s are named as their photos, with the suffix %s", what, source, suffix)
    return {key: annotations[name] for key, name in names.items()}


class _PhotoIndex:
    def __init__(self, photos: Sequence[Photo]) -> None:
        self._keys: dict[str, list[str]] = {}
        self._classes = {photo.class_name for photo in photos}
        self.file_stems: set[str] = set()
        for photo in photos:
            name, file_stem = photo.stem.rpartition("/")[2], stem_of(os.path.basename(photo.path))
            self.file_stems |= {name, file_stem}
            endings = {photo.stem, name, file_stem, f"{photo.class_name}/{photo.stem}"}
            for ending in endings | {f"{photo.split}/{ending}" for ending in endings}:
                self._keys.setdefault(ending.replace("\\", "/"), []).append(photo.key)  # as the annotations are read

    def find(self, stem: str, own_split: str | None) -> list[str]:
        """Drops leading folders until the name fits, but never a class or a split: that is another photo's name."""
        parts = stem.split("/")
        for start, first in enumerate(parts):
            split = SPLIT_BY_NAME.get(first.lower()) if start < len(parts) - 1 else None
            rest = "/".join(parts[start:])
            spellings = [f"{own_split}/{rest}", "/".join([split or first, *parts[start + 1 :]]), rest]
            if keys := next(filter(None, map(self._keys.get, spellings)), None):
                return keys
            if split or first in self._classes:
                break
        return []


def _shared_suffix(stems: Sequence[str], index: _PhotoIndex, what: str, source: Path) -> str:
    """The suffix, perhaps empty, without which the most names are a photo's."""
    counts: Counter[str] = Counter()
    for stem in stems:
        name = stem.rpartition("/")[2]
        cuts = [len(name), *(match.start() for match in _SUFFIX_START.finditer(name))]
        counts.update(name[cut:] for cut in cuts if name[:cut] in index.file_stems)
    most = max(counts.values(), default=0)
    best = sorted(suffix for suffix, count in counts.items() if count == most)
    # Downloads keep a.jpg, a_mask.png and a_overlay.png side by side.
    best = [suffix for suffix in best if "mask" in suffix.lower()] or best
    if len(best) > 1 and best[0]:
        raise UsageError(f"the {what} in {source} come with the suffixes {first_few(best)}. Give a folder of one kind.")
    return best[0] if best else ""
