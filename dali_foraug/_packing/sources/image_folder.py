"""Photos in class folders, or in any folders with a labels file or with no labels."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..._labels.files import SPLIT_BY_NAME, SPLITS, is_image_name, split_in, stem_of
from ..._labels.folders import Found, find_files, list_folder
from ..._labels.labels import match_labels
from ..._support.messages import first_few
from ..._support.spelling import composed
from ...errors import UsageError
from .base import Source, SourceRecord
from .devkit import labels_in
from .files import LooseFile
from .folders import holds_classes, holds_images, is_shard_folder, own_split, split_folders
from .masks import masks_among

_NO_CLASSES = {"images", "jpegimages", "annotations", "labels", "masks"}
_HELD_OUT = {name for name, split in SPLIT_BY_NAME.items() if split != "train"}


class FolderSource(Source):
    """A source with class folders in it."""

    def _class_records(self, folder: Path, part: str) -> Iterator[SourceRecord]:
        yield from self._records_in(folder, find_files(folder, is_passed=lambda _: True), None, part)
        for name in list_folder(folder)[0]:
            files = list(find_files(folder / name, folder))
            if part == "original":
                masks = masks_among(folder / name, [each.name for each in files])
                places = (f"{folder}/{name}/{mask}" for mask in sorted(masks))
                self.gaps.add("masks among the photos", places, "Move them away, or list the photos in --labels.")
                files = [each for each in files if each.name not in masks]
            yield from self._records_in(folder / name, files, composed(name), part)

    def _records_in(
        self, folder: Path, files: Iterable[Found], class_name: str | None, part: str
    ) -> Iterator[SourceRecord]:
        path = str(folder)
        for found in files:
            if self._takes(found.name, path):
                yield SourceRecord(class_name, stem_of(found.name), part, LooseFile(path, found.name), found)


class _SplitFolders(FolderSource):
    """A folder for each split, or one folder that is a split."""

    def __init__(self, root: Path) -> None:
        found = split_folders(root)
        self._paths = {split: found[split] for split in SPLITS if split in found} or {own_split(root): root}
        super().__init__(root, list(self._paths), is_unsplit=not found)
        self.folders = list(self._paths.values())


class UnlabelledFolder(_SplitFolders):
    """[SPLIT/]IMAGE, at any depth. A stem includes its folders, so photos with the same file name stay distinct."""

    layout = "a folder of photos"

    def records(self, split: str) -> Iterator[SourceRecord]:
        return self._records_in(self._paths[split], find_files(self._paths[split]), None, "original")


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
        self._check_names()

    def records(self, split: str) -> Iterator[SourceRecord]:
        folder = self._paths[split]
        if split in self._flat_splits:
            return self._records_in(folder / "images", find_files(folder / "images"), None, "original")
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
        is_repeated = len(inside) > 1 and len(inside[0]) > 1 and all(each == inside[0] for each in inside)
        if self.is_unsplit and is_repeated and not _NO_CLASSES.issuperset(map(str.lower, inside[0])):
            raise UsageError(
                f"{first_few(names)} in {root} each hold {first_few(inside[0])}, and either could be the classes. Name "
                "the outer folders train, val and test if they are splits, or else give --labels."
            )

    def _check_names(self) -> None:
        for split, folder in self._paths.items():
            names = [] if split in self._flat_splits else self._classes[split]
            odd = [name for name in names if name.lower() in _NO_CLASSES]
            if self.is_unsplit:
                odd += [n for n in names if n.lower() in _HELD_OUT or (split_in(n) and holds_classes(folder / n))]
            if odd := [name for name in odd if holds_images(folder / name)]:
                raise UsageError(
                    f"{first_few(odd)} in {folder} would be classes, and are named like parts of a data set. Move them "
                    "away, name any splits train, val and test, or give each photo's class in --labels."
                )


class LabelledFolder(FolderSource):
    """Photos at any depth, with a labels file. A split that the file omits takes its classes from its folders."""

    layout = "a folder with a labels file"
    labels_remedy = "Give each a row in the labels file."

    def __init__(self, root: Path, labels: Path) -> None:
        super().__init__(root, [], is_unsplit=True)
        self.known = [root]
        files = sorted(found for found in find_files(root) if found.name != labels.name and self._takes(found.name))
        self._photos: dict[str, list[tuple[str | None, Found]]] = {}  # by split: the class and the file
        matches = match_labels(labels, labels_in(labels), [found.name for found in files], root, self.gaps)
        self.states_splits = any(label and label.split for label in matches)
        self._tops = _split_tops(root)
        labelled_tops = {label.file.partition("/")[0] for label in matches if label}
        sorted_tops = {
            top for top, (_, inner) in self._tops.items() if top not in labelled_tops and _is_sorted(root / inner)
        }
        default = own_split(root)
        for found, label in zip(files, matches, strict=True):
            name = found.name
            top_split, below = self._in_split(name)
            split = (label and label.split) or top_split
            folder, slash, _ = below.partition("/")
            is_sorted = name.partition("/")[0] in sorted_tops and slash and folder.lower() not in _NO_CLASSES
            class_name = label.class_name if label else composed(folder) if is_sorted else None
            self.is_unsplit &= not split
            self._photos.setdefault(split or default, []).append((class_name, found))
        self.splits = list(self._photos)

    def records(self, split: str) -> Iterator[SourceRecord]:
        path = str(self.path)
        for class_name, found in self._photos.pop(split):
            # Drop the split and class folders, so that the photo has the same key as in an ImageFolder.
            stem = stem_of(self._in_split(found.name)[1]).removeprefix(f"{class_name}/")
            yield SourceRecord(class_name, stem, "original", LooseFile(path, found.name), found)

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
