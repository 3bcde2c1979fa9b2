"""Photos in class folders, or in any folders with a labels file or with no labels."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..._labels.files import SPLIT_BY_NAME, SPLITS, is_image_name, split_in, stem_of
from ..._labels.folders import list_folder, walk
from ..._labels.labels import match_labels
from ..._support.messages import first_few
from ..._support.spelling import composed
from ...errors import UsageError
from .base import Source, SourceRecord
from .devkit import labels_in
from .files import LooseFile
from .folders import holds_classes, is_shard_folder, own_split, split_folders

log = logging.getLogger("dali_foraug")

_NO_CLASSES = {"images", "jpegimages", "annotations", "labels", "masks"}


class FolderSource(Source):
    """A source with class folders in it."""

    def _class_records(self, folder: Path, part: str) -> Iterator[SourceRecord]:
        names, loose = list_folder(folder)
        yield from self._records_in(folder, loose, None, part)
        for name in names:
            self.class_folders.add(composed(name))
            yield from self._records_in(folder / name, walk(folder / name, (folder.resolve(),)), composed(name), part)

    def _records_in(
        self, folder: Path, names: Iterable[str], class_name: str | None, part: str
    ) -> Iterator[SourceRecord]:
        path = str(folder)
        return (
            SourceRecord(class_name, stem_of(name), part, LooseFile(path, name)) for name in filter(self._takes, names)
        )


class _SplitFolders(FolderSource):
    """A folder for each split, or one folder that is a split."""

    def __init__(self, root: Path) -> None:
        found = split_folders(root)
        self._paths = {split: found[split] for split in SPLITS if split in found} or {own_split(root): root}
        super().__init__(root, list(self._paths), is_unsplit=not found)
        self.folders = list(self._paths.values())
        if found:
            self._warn_of_the_rest()

    def _warn_of_the_rest(self) -> None:
        """Warns about folders and images that lie beside the split folders, and so are not packed."""
        above = {parent for folder in self.folders for parent in folder.parents if parent.is_relative_to(self.path)}
        for folder in sorted(above):
            names, files = list_folder(folder)
            if rest := [name for name in names if folder / name not in {*above, *self.folders}]:
                log.warning("passing over folders in %s that are not train, val or test: %s", folder, first_few(rest))
            if loose := list(filter(is_image_name, files)):
                log.warning("passing over images in %s that are in no split's classes: %s", folder, first_few(loose))


class UnlabelledFolder(_SplitFolders):
    """[SPLIT/]IMAGE, at any depth. A stem includes its folders, so photos with the same file name stay distinct."""

    layout = "a folder of photos"

    def records(self, split: str) -> Iterator[SourceRecord]:
        root = self._paths[split]
        folders = set()
        for record in self._records_in(root, walk(root), None, "original"):
            folders.add(record.stem.rpartition("/")[0])
            yield record
        if odd := sorted(folder for folder in folders if _names_other_split(folder, "", split)):
            log.warning(
                "the photos in %s go into %s. To keep splits apart, give a folder that holds only train, val and test.",
                *(first_few(odd), split),
            )


class ImageFolder(_SplitFolders):
    """[SPLIT/]CLASS/IMAGE. The images of a flat split have no class."""

    layout = "an ImageFolder"

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._classes = {split: list_folder(folder)[0] for split, folder in self._paths.items()}
        # Tiny ImageNet's val/images is not a class, but a flat folder like ImageNet's val.
        train = self._classes.get("train", [])
        self._flat_splits = {
            split for split, names in self._classes.items() if names == ["images"] and "images" not in train
        }
        self._check_level()

    def records(self, split: str) -> Iterator[SourceRecord]:
        folder = self._paths[split]
        if split in self._flat_splits:
            return self._records_in(folder / "images", walk(folder / "images"), None, "original")
        return self._class_records(folder, "original")

    def part_folders(self, split: str) -> dict[str, Path]:
        return {"original": self._paths[split]}

    def _check_level(self) -> None:
        """Detects a path that is one level too high, where a data set would look like a class with many subfolders."""
        root, names = self.folders[0], self._classes[self.splits[0]]
        if [name.lower() for name in names] == ["backgrounds", "foregrounds"]:
            raise UsageError(f"{root} holds pairs. Give that folder, or name the folders of the splits train and val.")
        is_alone = all(len(each) <= 1 for each in self._classes.values())
        inside = []
        for name in names[:20]:
            folders, files = list_folder(root / name)
            if any(map(is_image_name, files)):
                continue
            inside.append(folders)
            inner = {each.lower().partition("_")[0] for each in (*folders, *(f for f in files if f.endswith(".zip")))}
            if (self.is_unsplit and inner & {"train", "foregrounds", "backgrounds"}) or (is_alone and len(folders) > 1):
                remedy = f"Give that folder in place of {root}" if self.is_unsplit else f"Move its folders up to {root}"
                raise UsageError(f"{root / name} looks like a data set and not a class. {remedy}.")
        if len(inside) > 1 and len(inside[0]) > 1 and all(each == inside[0] for each in inside):
            log.warning(
                "the classes are %s, and each holds %s. If those are the classes, name the outer folders train, val "
                "and test, or give one of them.",
                *(first_few(names), first_few(inside[0])),
            )
        elif self.is_unsplit and (nested := [name for name in names if split_in(name) and holds_classes(root / name)]):
            log.warning(
                "taking %s in %s for classes. If they are splits, name them train, val and test.",
                *(first_few(nested), root),
            )
        if odd := [name for name in names if name.lower() in _NO_CLASSES]:
            log.warning(
                "taking %s in %s for classes. If they are not, move them away, or give `pack` or `segment` --labels.",
                *(first_few(odd), root),
            )
        if [composed(name) for name in names] != sorted(map(composed, names)):
            log.warning("%s has accents in macOS's spelling, so torchvision would number its classes otherwise", root)


class LabelledFolder(FolderSource):
    """Photos at any depth, with a labels file. A split that the file omits takes its classes from its folders."""

    layout = "a folder with a labels file"
    labels_remedy = "Give each a row in the labels file to pack it."

    def __init__(self, root: Path, labels: Path) -> None:
        super().__init__(root, [], is_unsplit=True)
        names = sorted(name for name in walk(root) if name != labels.name and self._takes(name))
        self._photos: dict[str, list[tuple[str | None, str]]] = {}  # by split: the class and the path
        matches = match_labels(labels, labels_in(labels), names, root)
        self._tops = _split_tops(root)
        labelled_tops = {label.file.partition("/")[0] for label in matches if label}
        sorted_tops = {
            top for top, (_, inner) in self._tops.items() if top not in labelled_tops and _is_sorted(root / inner)
        }
        default = own_split(root)
        unsplit: set[tuple[str, str]] = set()  # the folder and the class of labelled photos that have no split
        for name, label in zip(names, matches, strict=True):
            top_split, below = self._in_split(name)
            split = (label and label.split) or top_split
            folder, slash, _ = below.partition("/")
            is_sorted = name.partition("/")[0] in sorted_tops and slash and folder.lower() not in _NO_CLASSES
            class_name = label.class_name if label else composed(folder) if is_sorted else None
            if label and not split:
                unsplit.add((name.rpartition("/")[0], label.class_name))
            self.is_unsplit &= not split
            self._photos.setdefault(split or default, []).append((class_name, name))
        self.splits = list(self._photos)
        if odd := sorted({folder for folder, name in unsplit if _names_other_split(folder, name, default)}):
            log.warning(
                "the photos in %s go into %s, since %s has no split column. Add one to keep them apart.",
                *(first_few(odd), default, labels),
            )

    def records(self, split: str) -> Iterator[SourceRecord]:
        path = str(self.path)
        for class_name, name in self._photos.pop(split):
            # Drop the split and class folders, so that the photo has the same key as in an ImageFolder.
            stem = stem_of(self._in_split(name)[1]).removeprefix(f"{class_name}/")
            yield SourceRecord(class_name, stem, "original", LooseFile(path, name))

    def _in_split(self, name: str) -> tuple[str | None, str]:
        """The split whose folder holds this photo, if any, and its path from there."""
        top, _, below = name.partition("/")
        if top not in self._tops:
            return None, name
        split, inner = self._tops[top]
        return split, name.removeprefix(f"{inner}/") if name.startswith(f"{inner}/") else below


def _split_tops(root: Path) -> dict[str, tuple[str, str]]:
    """Maps each subfolder that is a split to the split's name and the path to its photos, such as "train/train"."""
    tops = {name: (split, name) for name in list_folder(root)[0] if (split := SPLIT_BY_NAME.get(name.lower()))}
    with suppress(UsageError):  # with a labels file, a split may have several folders
        for split, folder in split_folders(root).items():
            inner = folder.relative_to(root)
            tops[inner.parts[0]] = split, str(inner)
    return tops


def _is_sorted(folder: Path) -> bool:
    return holds_classes(folder) and not any(is_shard_folder(folder / name) for name in list_folder(folder)[0])


def _names_other_split(folder: str, class_name: str, split: str) -> bool:
    return any(split_in(step) not in (None, split) for step in folder.split("/") if step != class_name)
