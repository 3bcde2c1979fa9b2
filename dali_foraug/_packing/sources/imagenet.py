"""ImageNet as image-net.org and Kaggle distribute it. In both, `val` has no class folders and `test` has no labels."""

import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._labels.files import split_in, stem_of
from ..._labels.labels import match_labels
from ..._support.messages import first_few
from ..._support.spelling import composed
from ...errors import UsageError
from ..image_files import BadImage
from .base import Source, SourceRecord
from .devkit import DEVKIT_NAME, DEVKIT_NAMES, labels_in
from .folders import has_filled_split, own_split
from .image_folder import FolderSource
from .tars import list_tar
from .zips import list_zip

VAL_LABELS_NAME = "LOC_val_solution.csv"
KAGGLE_ZIP_NAME = "imagenet-object-localization-challenge.zip"
_LABELS_REMEDY = f"For the whole of val, give {DEVKIT_NAME} or Kaggle's {VAL_LABELS_NAME} as --labels."
_CLASS_TAR = re.compile(r"n\d{8}\.tar", re.IGNORECASE)
_WHOLE_TAR = re.compile(r"(?:ILSVRC2012_img_(?:train|val)|(?:fall11|winter21)_whole)\.tar(?:\.gz)?", re.IGNORECASE)
_TEST_TAR = "ILSVRC2012_img_test*.tar"  # its labels were never published
_KAGGLE_STEPS = ("ILSVRC", "Data", "CLS-LOC")
_KAGGLE_MEMBER = re.compile(r"(?:^|/)Data/CLS-LOC/(train|val)/(?:([^/]+)/)?([^/]+)$")


class OfficialTars(Source):
    """ILSVRC2012_img_train.tar, which holds a tar for each class, or those tars; and ILSVRC2012_img_val.tar.

    ImageNet-21k's single tar has the same structure as ILSVRC2012_img_train.tar.
    """

    layout = "ImageNet's tars"
    labels_remedy = _LABELS_REMEDY
    is_sequential = True

    def __init__(self, root: Path, tars: list[Path], labels: Path | None) -> None:
        self._tars: dict[str, list[Path]] = {}
        for path in tars:
            of_folder = split_in(path.parent.name) if path.parent.parent.is_relative_to(root) else None
            self._tars.setdefault(split_in(path.name) or of_folder or own_split(path.parent), []).append(path)
        for split, paths in self._tars.items():
            if len(paths) > 1 and (whole := next((path for path in paths if _WHOLE_TAR.fullmatch(path.name)), None)):
                others = [str(path) for path in paths if path != whole]
                raise UsageError(
                    f"{whole} is the whole {split} split, and so would repeat or mix with {first_few(others, most=2)}. "
                    "Move one or the other away."
                )
        super().__init__(root, list(self._tars))
        self.known = [*tars, *root.glob(_TEST_TAR)]
        self._labels, self._is_given = _val_labels(self, labels, [root if root.is_dir() else root.parent]), bool(labels)

    def records(self, split: str) -> Iterator[SourceRecord]:
        records = (record for path in self._tars[split] for record in self._records_in(path))
        return _labelled(self, records, self._labels, self._is_given) if split == "val" else records

    def _records_in(self, tar: Path) -> Iterator[SourceRecord]:
        own = [tar.name] if _CLASS_TAR.fullmatch(tar.name) else []
        for member in list_tar(tar, nested=True):
            *folders, name = member.name.split("/")
            if self._takes(member.name, member.path):
                if class_tars := own + [folder for folder in folders if folder.endswith(".tar")]:
                    class_name: str | None = Path(class_tars[-1]).stem
                else:
                    class_name = folders[-1] if folders and not split_in(folders[-1]) else None
                yield SourceRecord(class_name and composed(class_name), stem_of(name), "original", member)


class KaggleFolder(FolderSource):
    """ILSVRC/Data/CLS-LOC, with the labels of `val` beside ILSVRC."""

    layout = "Kaggle's ImageNet"
    labels_remedy = _LABELS_REMEDY

    def __init__(self, photos: Path, labels: Path | None) -> None:
        super().__init__(photos, [split for split in ("train", "val") if (photos / split).is_dir()])
        self.folders = [photos / split for split in self.splits]
        self.known, self._is_given = [photos / "test"], bool(labels)
        self._labels = _val_labels(self, labels, [photos, *list(photos.parents)[: len(_KAGGLE_STEPS)]])

    @classmethod
    def find(cls, root: Path, labels: Path | None) -> "KaggleFolder | None":
        places = (root.joinpath(*_KAGGLE_STEPS[start:]) for start in range(len(_KAGGLE_STEPS) + 1))
        photos = next((place for place in places if place.name == _KAGGLE_STEPS[-1] and place.is_dir()), None)
        # People move the splits out of ILSVRC, and leave the rest of it there.
        return cls(photos, labels) if photos and (photos == root or not has_filled_split(root)) else None

    def records(self, split: str) -> Iterator[SourceRecord]:
        records = self._class_records(self.path / split, "original")
        return _labelled(self, records, self._labels, self._is_given) if split == "val" else records


class KaggleZip(Source):
    """The layout of `KaggleFolder`, still inside the downloaded zip."""

    layout = "Kaggle's ImageNet zip"
    labels_remedy = _LABELS_REMEDY
    is_sequential = True

    def __init__(self, path: Path, labels: Path | None) -> None:
        super().__init__(path, ["train", "val"])
        self._labels = labels

    def records(self, split: str) -> Iterator[SourceRecord]:
        if split != "val":
            yield from self._listed(split)
            return
        with tempfile.TemporaryDirectory() as folder:
            labels = self._labels or self._copy_labels(Path(folder, VAL_LABELS_NAME))
            yield from _labelled(self, self._listed(split), labels, bool(self._labels))

    def _listed(self, split: str) -> Iterator[SourceRecord]:
        for member in list_zip(self.path):
            if (match := _KAGGLE_MEMBER.search(member.name)) and match[1] == split and self._takes(match[3]):
                yield SourceRecord(match[2], stem_of(match[3]), "original", member)

    def _copy_labels(self, target: Path) -> Path | None:
        found = (each for each in list_zip(self.path) if each.name.endswith(VAL_LABELS_NAME))
        if not (member := next(found, None)):
            return None
        try:
            target.write_bytes(member.read())
        except BadImage as error:
            raise UsageError(f"cannot use {member.name} in {self.path}: {error}. Download it again.") from error
        return target


def is_official_tar(path: Path) -> bool:
    return bool(_WHOLE_TAR.fullmatch(path.name) or _CLASS_TAR.fullmatch(path.name))


def _val_labels(source: Source, given: Path | None, folders: list[Path]) -> Path | None:
    if given and "val" not in source.splits:
        raise UsageError(f"--labels is for the val split, which {source.path} lacks. Leave it out.")
    beside = (folder / name for name in (VAL_LABELS_NAME, *DEVKIT_NAMES) for folder in folders)
    return given or next(filter(Path.is_file, beside), None)


def _labelled(
    source: Source, records: Iterable[SourceRecord], labels: Path | None, is_given: bool
) -> Iterator[SourceRecord]:
    """Applies the labels of val. Unless the user named that file, it must agree with any class folders."""
    records, place = list(records), source.path / "val"
    if not labels or not records:
        yield from records
        return
    matches = match_labels(labels, labels_in(labels), [record.file.name for record in records], place, source.gaps)
    if other := next((label for label in matches if label and label.split not in (None, "val")), None):
        raise UsageError(
            f"{labels}, line {other.line}: {other.file} is in ImageNet's val, and cannot be moved to {other.split}. "
            "Remove the split column."
        )
    rows = list(zip(records, matches, strict=True))
    differing = [
        record.file.name for record, label in rows if label and record.class_key not in (None, label.class_name)
    ]
    if differing and not is_given:
        raise UsageError(
            f"{labels} gives {first_few(differing)} other classes than their folders in {place} do. Give that file as "
            "--labels to use it, or move it away to use the folders."
        )
    yield from (record._replace(class_key=label.class_name) if label else record for record, label in rows)
