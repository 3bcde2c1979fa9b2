"""Foregrounds and backgrounds in ForNet's layouts: folders, their zips, and the published patches."""

import logging
import re
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from ..._cutouts.currency import PackedPair, check_current, check_finished
from ..._cutouts.doubts import doubt_about
from ..._cutouts.journal import DONE, latest_entries
from ..._cutouts.record import read_record
from ..._cutouts.rejected import read_rejected
from ..._labels.files import SPLIT_BY_NAME, SPLITS, is_hidden, is_image_name, stem_of, suffix_of
from ..._labels.folders import list_folder
from ..._support.messages import first_few
from ..._support.spelling import composed
from ...errors import UsageError
from .base import SourceRecord
from .folders import has_filled_split, holds_classes, named_split_folders, own_split
from .image_folder import FolderSource
from .ratios import Ratios, find_ratios, read_ratios
from .zips import list_zip

log = logging.getLogger("dali_foraug")

PART_BY_FOLDER = {"foregrounds": "foreground", "backgrounds": "background"}
PAIRS_ZIP = re.compile(rf"({'|'.join(PART_BY_FOLDER)})(?:[_-]({'|'.join(SPLIT_BY_NAME)}))?\.zip", re.IGNORECASE)
PATCH_ZIP = re.compile(r"(train)_\d+\.zip|(val)\.zip", re.IGNORECASE)
_PATCH = re.compile(r"(?:^|/)([^/]+)/([^/.][^/]*)\.pkl(?:\.gz)?$")
_PUBLISHED_TRAIN_ZIPS = [f"train_{number}.zip" for number in range(20)]


class _Pairs(FolderSource):
    """The base of ForNet's layouts, which reads the ratios, rejected list and journal beside the splits."""

    has_pairs = True

    @property
    def _homes(self) -> list[Path]:
        return [self.path, self.path.parent] if self.path.name.lower() in SPLIT_BY_NAME else [self.path]

    def is_upright(self) -> bool:
        """Whether the pairs were cut from upright photos. ForNet's were cut from the stored pixels."""
        return any(record and record.upright for record in map(read_record, self._homes))

    def check_pairs(self, pairs: Iterable[PackedPair]) -> None:
        """Refuses an output of `segment` that is unfinished, or that its photos have moved on from."""
        if home := next(filter(read_record, self._homes), None):
            check_finished(home)
            rejected = self.rejected()
            check_current(home, (pair for pair in pairs if pair.key not in rejected))

    def ratios(self, split: str) -> Ratios | None:
        path = find_ratios(self._homes, split)
        return read_ratios(path) if path else None

    def rejected(self) -> Set[str]:
        return frozenset().union(*(read_rejected(home) for home in self._homes))

    def doubtful(self) -> Set[str] | None:
        entries = next(filter(None, map(latest_entries, self._homes)), None)
        if not entries:
            return None
        return {key for key, entry in entries.items() if entry.status == DONE and doubt_about(entry)}


class ForNet(_Pairs):
    """[SPLIT/]foregrounds/CLASS/IMAGE and the same for backgrounds, each as a folder or as a zip."""

    def __init__(self, root: Path, places: dict[tuple[str, str], Path]) -> None:
        super().__init__(root, list(dict.fromkeys(split for split, _ in places)))
        self._places = places  # by split and part
        self.folders = [path for path in places.values() if path.is_dir()]
        self.layout = "ForNet's folders" if self.folders else "ForNet's zips"

    @classmethod
    def find(cls, root: Path) -> "ForNet | None":
        places: dict[tuple[str, str], Path] = {}
        folders_by_split = [*named_split_folders(root).items(), (own_split(root), root)]
        listings = [(split, folder, *list_folder(folder)) for split, folder in folders_by_split]
        # Folders come first, so that a zip is ignored if it has been extracted.
        for split, folder, names, _ in listings:
            has_others = any(name.lower() not in PART_BY_FOLDER for name in names)
            for name in names:
                # A "backgrounds" folder with no subfolders, beside unrelated folders, is just a class.
                if (part := PART_BY_FOLDER.get(name.lower())) and (not has_others or list_folder(folder / name)[0]):
                    for own, path in (_splits_below(folder / name) or {split: folder / name}).items():
                        if not (first := places.setdefault((own, part), path)).samefile(path):
                            raise UsageError(f"{first} and {path} are both the {part}s of {own}. Move one away.")
        for split, folder, _, names in listings:
            for match in filter(None, map(PAIRS_ZIP.fullmatch, names)):
                key = SPLIT_BY_NAME.get((match[2] or "").lower(), split), PART_BY_FOLDER[match[1].lower()]
                places.setdefault(key, folder / match[0])
        return cls(root, places) if places else None

    def records(self, split: str) -> Iterator[SourceRecord]:
        for part in PART_BY_FOLDER.values():
            if path := self._places.get((split, part)):
                yield from self._class_records(path, part) if path.is_dir() else self._zip_records(path, part, split)

    def part_folders(self, split: str) -> dict[str, Path]:
        return {part: path for (own, part), path in self._places.items() if own == split and path.is_dir()}

    def _zip_records(self, path: Path, part: str, split: str) -> Iterator[SourceRecord]:
        # The leading folders that all images share may have any names, even hidden ones.
        shared = _shared_depth(_steps(member.name)[:-2] for member in list_zip(path) if is_image_name(member.name))
        prefixes: set[str] = set()
        for member in list_zip(path):
            steps = _steps(member.name)
            if not any(map(is_hidden, steps[shared:])) and self._takes(member.name):
                class_name, *below = _below_prefix(steps, f"{part}s")
                yield SourceRecord(composed(class_name) if below else None, stem_of("/".join(below)), part, member)
                if below:
                    prefixes.add("/".join(steps[: -1 - len(below)]))
        _check_prefixes(sorted(prefixes), path, split)


class Patches(_Pairs):
    """ForNet as it is published: zips of [PREFIX/]CLASS/STEM.pkl[.gz], which hold differences from the originals."""

    layout = "ForNet's patches"

    def __init__(self, root: Path, zips: dict[str, list[Path]]) -> None:
        super().__init__(root, list(zips))
        self._zips = zips

    @classmethod
    def find(cls, root: Path) -> "Patches | None":
        zips: dict[str, list[Path]] = {}
        for match in filter(None, map(PATCH_ZIP.fullmatch, list_folder(root)[1])):
            zips.setdefault((match[1] or match[2]).lower(), []).append(root / match[0])
        # Any data set may come with a val.zip. If the splits are already extracted, an unreadable one is no error.
        try:
            has_patches = any(_PATCH.search(each.name) for paths in zips.values() for each in list_zip(paths[0]))
        except UsageError:
            if "train" in zips or not has_filled_split(root):
                raise
            return None
        return cls(root, zips) if has_patches else None

    def check_whole(self, skip_bad: bool) -> None:
        found = {path.name.lower() for paths in self._zips.values() for path in paths}
        missing = [name for name in _PUBLISHED_TRAIN_ZIPS if name not in found]
        if missing and "train" in self._zips and not skip_bad:
            raise UsageError(
                f"{self.path} lacks {first_few(missing, most=20)} of ForNet's twenty training zips. Finish the "
                "download, or pack the rest with --skip-bad."
            )
        if missing and "train" in self._zips:
            log.warning("packing without %s, which %s lacks", first_few(missing), self.path)
        if "val" not in self._zips:
            self.gaps.add("zips of ForNet that are missing", ["val.zip"], "Finish the download.")

    def records(self, split: str) -> Iterator[SourceRecord]:
        for path in self._zips[split]:
            count = 0
            for member in list_zip(path):
                if match := _PATCH.search(member.name):
                    count += 1
                    yield SourceRecord(composed(match[1]), composed(match[2]), "patch", member)
                elif not is_hidden(name := member.name.rpartition("/")[2]):
                    self.passed_over[suffix_of(name)] += 1
            if not count:
                raise UsageError(f"{path} holds no CLASS/STEM.pkl or .pkl.gz. Download it again.")


def _splits_below(folder: Path) -> dict[str, Path]:
    """Returns the split folders of the layout foregrounds/train/CLASS, or nothing for any other layout."""
    found = named_split_folders(folder)
    return found if len(found) == len(list_folder(folder)[0]) and all(map(holds_classes, found.values())) else {}


def _check_prefixes(prefixes: list[str], path: Path, split: str) -> None:
    """The folders above the classes are dropped, so all members should share them, and none may name another split."""
    named = {SPLIT_BY_NAME.get(step.lower(), split) for prefix in prefixes for step in prefix.split("/")[-2:]}
    places = first_few([f"{prefix}/" for prefix in prefixes])
    if len(prefixes) > 1 or named - {split}:
        raise UsageError(f"{path} holds {places}, which would all go into {split}. Unzip it, and give that folder.")


def _steps(name: str) -> list[str]:
    return [step for step in name.split("/") if step not in ("", ".")]


def _shared_depth(paths: Iterator[list[str]]) -> int:
    shared = next(paths, [])
    for path in paths:
        while path[: len(shared)] != shared:
            shared.pop()
    return len(shared)


def _below_prefix(steps: list[str], folder: str) -> list[str]:
    for depth in range(len(steps) - 2, -1, -1):
        if steps[depth].lower() == folder:
            below = steps[depth + 1 :]
            # foregrounds/train/CLASS/STEM has its split below the part's folder.
            return below[1:] if len(below) > 2 and below[0].lower() in SPLITS else below
    return steps[-2:]
