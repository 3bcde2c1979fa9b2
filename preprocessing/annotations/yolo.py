"""Reads YOLO's label files, and the data.yaml that names their classes and splits."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dali_foraug._labels.files import SPLIT_BY_NAME, SPLITS
from dali_foraug._labels.matching import tails
from dali_foraug._packing import BadImage, read_file
from dali_foraug._support.messages import first_line
from dali_foraug.errors import UsageError, require

from .listings import ListedObject, Listing, bounds, centred_box

YAML_SUFFIXES = (".yaml", ".yml")
# Ultralytics, Roboflow and CVAT write YAML. Label Studio, labelImg and Darknet write a name on each line.
_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")
_MOST_SHARE = 2  # a rotated box may reach past the photo, but a larger number is in pixels


@dataclass(frozen=True)
class YoloDataSet:
    path: Path
    names: dict[int, str]
    has_key_points: bool = False
    splits: dict[Path, str] = field(default_factory=dict)  # by the real path of a photo or of its folder

    def split_of(self, photo: str) -> str | None:
        path = _real(Path(photo))
        return next((self.splits[each] for each in (path, *path.parents) if each in self.splits), None)

    def read(self, path: Path) -> Listing:
        """Raises BadImage if the file does not hold this data set's labels."""
        try:
            rows = [line.split() for line in _text(path).splitlines()]
            objects = [self._object(*map(float, row)) for row in rows if row]
            return Listing(None, objects, in_shares=True, is_upright=True)
        except (BadImage, ValueError) as error:
            raise BadImage(f"its annotation {path} is not a YOLO file ({first_line(error)})") from None

    def _object(self, number: float, *shares: float) -> ListedObject:
        if not number.is_integer() or (name := self.names.get(int(number))) is None:
            raise ValueError(f"{self.path} has no class {number:g}")
        shares = shares[:4] if self.has_key_points else shares
        if len(shares) < 4 or len(shares) % 2:
            raise ValueError(f"a class is followed by {len(shares)} numbers, which make neither a box nor a polygon")
        if not all(abs(share) <= _MOST_SHARE for share in shares):
            raise ValueError("its coordinates are not shares of the photo's width and height")
        if len(shares) == 4:
            return ListedObject(name, True, centred_box(*shares))
        return ListedObject(name, True, bounds(shares), shares)


def open_yolo(source: Path) -> YoloDataSet:
    """`source` is the YAML file, its folder, or a folder of labels up to two levels below that."""
    folders = [source, *Path(os.path.abspath(source)).parents[:2]]
    found = (source, *(folder / name for folder in folders for name in _NAME_FILES))
    if (path := next(filter(Path.is_file, found), None)) is None:
        raise UsageError(f"{source} holds YOLO's .txt files, but no data.yaml names their classes. Give that file.")
    yaml = require("yaml", "segment")
    try:
        if path.suffix.lower() not in YAML_SUFFIXES:
            return YoloDataSet(path, dict(enumerate(map(str.strip, _text(path).strip().splitlines()))))
        data = yaml.load(_text(path), yaml.BaseLoader)  # all values stay text, such as the classes "no" and "007"
        names = data["names"]
        numbered = enumerate(names) if isinstance(names, list) else names.items()
        splits: dict[Path, str] = {}
        for split in reversed(SPLITS):  # a photo that is listed for training too cannot validate
            for key in (key for key in data if SPLIT_BY_NAME.get(key.lower()) == split):
                splits |= dict.fromkeys(_listed(data[key], data.get("path", ""), path), split)
        return YoloDataSet(path, {int(number): name.strip() for number, name in numbered}, "kpt_shape" in data, splits)
    except (BadImage, yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(f"{path} does not describe a YOLO data set ({cause}). Give the export's data.yaml.") from None


def _listed(entries: Any, root: str, yaml_path: Path) -> Iterator[Path]:
    """The folders and photos of one split. An entry is one of those, or a text file that lists photos."""
    for entry in filter(None, [entries] if isinstance(entries, str) else entries):
        found = _locate(os.path.join(root, entry), yaml_path.parent)
        if entry.lower().endswith(".txt"):
            if found is None:
                raise UsageError(f"{yaml_path} takes a split from {entry}, which is missing. Put it beside that file.")
            photos = (_locate(line.strip(), found.parent) for line in _text(found).splitlines() if line.strip())
            yield from map(_real, filter(None, photos))
        elif found:  # Roboflow names all three splits, even if it wrote fewer
            yield _real(found)


def _locate(written: str, folder: Path) -> Path | None:
    """Finds the path's longest ending in the folder. Its beginning is often that of another machine."""
    endings = (tail for tail in tails(written.replace("\\", "/").rstrip("/")) if not tail.startswith(("/", "../")))
    return next(filter(os.path.exists, (*(folder / ending for ending in endings), folder / written)), None)


def _real(path: Path) -> Path:
    """Resolves only the folders, since a split's photos may be links into one store."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _text(path: Path) -> str:
    return read_file(path).decode("utf-8-sig")
