"""Photos in class folders, or in any folders with a labels file."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...errors import UsageError
from ...messages import first_few
from ..labels import match_labels
from ..names import SPLIT_BY_NAME, composed, is_image_name, stem_of
from .base import Record, Source
from .files import LooseFile
from .folders import holds_classes, list_folder, own_split, split_folders, walk

log = logging.getLogger("dali_foraug")

_NO_CLASSES = {"images", "jpegimages", "annotations", "labels", "masks"}


class FolderSource(Source):
    """A source with class folders in it."""

    def _class_records(self, folder: Path, part: str) -> Iterator[Record]:
        names, loose = list_folder(folder)
        yield from self._records_in(folder, loose, None, part)
        for name in names:
            self.class_folders.add(composed(name))
            yield from self._records_in(folder / name, walk(folder / name, (folder.resolve(),)), composed(name), part)

    def _records_in(self, folder: Path, names: Iterable[str], class_name: str | None, part: str) -> Iterator[Record]:
        path = str(folder)
        return (Record(class_name, stem_of(name), part, LooseFile(path, name)) for name in filter(self._takes, names))


class ImageFolder(FolderSource):
    """[SPLIT/]CLASS/IMAGE. The images of a flat split have no class."""

    layout = "an ImageFolder"

    def __init__(self, root: Path) -> None:
        found = split_folders(root)
        self.split_paths = found or {own_split(root): root}
        super().__init__(root, list(self.split_paths), is_unsplit=not found)
        self.folders = list(self.split_paths.values())
        self._classes = {split: list_folder(folder)[0] for split, folder in self.split_paths.items()}
        # Tiny ImageNet's val/images is as flat as ImageNet's val.
        train = self._classes.get("train", [])
        self._heaps = {split for split, names in self._classes.items() if names == ["images"] and "images" not in train}
        self._check_level()

    def records(self, split: str) -> Iterator[Record]:
        folder = self.split_paths[split]
        if split in self._heaps:
            return self._records_in(folder / "images", walk(folder / "images"), None, "original")
        return self._class_records(folder, "original")

    def _check_level(self) -> None:
        """One level too high, a data set would pass for a class with many subfolders."""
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
        if odd := [name for name in names if name.lower() in _NO_CLASSES]:
            log.warning("taking %s in %s for classes. If they are not, give --labels.", first_few(odd), root)
        if [composed(name) for name in names] != sorted(map(composed, names)):
            log.warning("%s has accents in macOS's spelling, so torchvision would number its classes otherwise", root)


class LabelledFolder(FolderSource):
    """Photos at any depth, with a file that labels them. A split folder that it omits keeps its class folders."""

    layout = "a folder with a labels file"
    labels_remedy = "Give each a row in the labels file to pack it."

    def __init__(self, root: Path, labels: Path) -> None:
        super().__init__(root, [], is_unsplit=True)
        names = sorted(name for name in walk(root) if name != labels.name and self._takes(name))
        self._photos: dict[str, list[tuple[str | None, str]]] = {}  # by split: the class and the path
        matches = match_labels(labels, names, root)
        tops = {name: split for name in list_folder(root)[0] if (split := SPLIT_BY_NAME.get(name.lower()))}
        labelled_tops = {label.file.partition("/")[0] for label in matches if label}
        sorted_tops = {top for top in tops.keys() - labelled_tops if holds_classes(root / top)}
        default = own_split(root)
        for name, label in zip(names, matches, strict=True):
            top, *below = name.split("/")
            split = (label and label.split) or tops.get(top)
            is_sorted = top in sorted_tops and len(below) > 1 and below[0].lower() not in _NO_CLASSES
            class_name = label.class_name if label else composed(below[0]) if is_sorted else None
            self.is_unsplit &= not split
            self._photos.setdefault(split or default, []).append((class_name, name))
        self.splits, self._tops = list(self._photos), tops

    def records(self, split: str) -> Iterator[Record]:
        path = str(self.path)
        for class_name, name in self._photos.pop(split):
            # Without the folders of its split and its class, so that it has the key that an ImageFolder gives it.
            top, _, below = name.partition("/")
            stem = stem_of(below if top in self._tops else name).removeprefix(f"{class_name}/")
            yield Record(class_name, stem, "original", LooseFile(path, name))
