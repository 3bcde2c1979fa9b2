"""Indexable data sets of images and labels, such as torchvision's and Hugging Face's."""

import io
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ..._labels.files import SPLIT_BY_NAME, stem_of
from ..._support.checks import invalid
from ..._support.messages import brief, first_line
from ...errors import UsageError
from ..image_files import BadImage, check_file_size
from .base import ONE_CLASS, SourceRecord
from .files import File, LooseFile
from .numbered import NumberedSource, checked_name


class Item(NamedTuple):
    """An image that is not a file. It is read once to be listed, and again to be converted, so none stays in memory."""

    path: str  # the split
    name: str  # the index
    checksum: int
    data: bytes | None = None  # `Datasets.fetch` fills it in

    def read(self) -> bytes:
        check_file_size(len(self.data or b""))
        return self.data or b""

    def stamp(self) -> object:
        return None  # the checksum is already one of the fields


class Datasets(NumberedSource):
    """Only the calling thread indexes a data set, so it need not be picklable or safe for threads."""

    layout = "images and labels in Python"
    labels_remedy = "Give each item a label, or pack them as one class with unlabelled=True."
    states_splits = True
    is_folder = False

    def __init__(self, splits: Mapping[str, Any], classes: Sequence[str] | None, upright: bool) -> None:
        self._data: dict[str, Any] = {}
        self._upright = upright
        for name, data in splits.items():
            split = SPLIT_BY_NAME.get(str(name).lower())
            if not split or split in self._data:
                raise UsageError(f"the source has the key {brief(name)}. Give train, val or test, each at most once.")
            if isinstance(data, str | bytes) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
                raise invalid(f"source[{name!r}]", data, "a data set that has a length and can be indexed")
            self._data[split] = data
        super().__init__(Path("the data set"), list(self._data))
        if classes is not None and (isinstance(classes, str | bytes | set) or not hasattr(classes, "__len__")):
            raise invalid("classes", classes, "a list of names, in the order of the labels")
        own = [names for names in map(_class_names, self._data.values()) if names]
        if any(names != own[0] for names in own):
            raise UsageError("the splits number their classes differently. Give each item's class by its name.")
        names = next(iter(own), []) if classes is None else classes
        self._stated_names = [checked_name(str(name), "the data set") for name in names]
        self._data = {split: _undecoded(data) for split, data in self._data.items()}

    def records(self, split: str) -> Iterator[SourceRecord]:
        count = len(self._data[split])
        for index in range(count):
            image, label = self._item(split, index)
            key = ONE_CLASS if self.is_unlabelled else self._class_key(label, None, f"{split}[{index}]")
            if isinstance(image, str):
                folder, name = os.path.split(os.path.abspath(image))
                yield SourceRecord(key, stem_of(name), "original", LooseFile(folder, name))
            else:
                yield SourceRecord(key, f"{index:07d}", "original", Item(split, str(index), zlib.crc32(image)))

    def fetch(self, file: File) -> File:
        if not isinstance(file, Item):
            return file
        image, _ = self._item(file.path, int(file.name))
        if isinstance(image, str) or zlib.crc32(image) != file.checksum:
            raise UsageError(
                f"{file.path}[{file.name}] gave another image the second time. Leave out any random transform or order."
            )
        return file._replace(data=image)

    def _item(self, split: str, index: int) -> tuple[str | bytes, object]:
        """A path or an image file's bytes, and the label."""
        try:
            image, label = _image_and_label(self._data[split][index])
            is_scalar = getattr(label, "ndim", None) == 0  # NumPy's and torch's
            return _as_file(image, self._upright), label.item() if is_scalar else label
        except MemoryError:
            raise
        except Exception as error:  # the user's code may raise anything
            raise UsageError(f"cannot use {split}[{index}]: {first_line(error)}. Mend or drop that item.") from error


def _features(data: Any, kind: str) -> dict[str, Any]:
    """The columns of one kind, if this is a data set of Hugging Face's."""
    features = data.features if hasattr(data, "cast_column") else {}
    return {name: feature for name, feature in features.items() if type(feature).__name__ == kind}


def _is_subset(data: Any) -> bool:
    return type(data).__name__ == "Subset" and hasattr(data, "dataset")


def _class_names(data: Any) -> list[str]:
    if _is_subset(data):
        return _class_names(data.dataset)
    if column := _label_key(labels := _features(data, "ClassLabel")):
        return list(labels[column].names)
    names = None if getattr(data, "target_transform", None) else getattr(data, "classes", None)
    # torchvision's ImageNet has several names for each class.
    return [", ".join(name) if isinstance(name, tuple) else name for name in names] if isinstance(names, list) else []


def _undecoded(data: Any) -> Any:
    """A view that gives paths or bytes, where the library has one. That keeps JPEGs, and lets the workers decode."""
    if _is_subset(data):
        data = copy(data)
        data.dataset = _undecoded(data.dataset)
    elif (images := _features(data, "Image")) and data.format["type"] != "custom":
        for name, feature in images.items():
            data = data.with_format(None).cast_column(name, type(feature)(decode=False))
    elif type(data).__module__.startswith("torchvision.") and _has_stock_loader(data):
        data = copy(data)
        data.loader = os.fspath
    return data


def _has_stock_loader(data: Any) -> bool:
    is_stock = getattr(getattr(data, "loader", None), "__name__", "") == "default_loader"
    return is_stock and not (getattr(data, "transform", None) or getattr(data, "transforms", None))


def _label_key(row: Mapping[str, Any]) -> str | None:
    return next((key for key in ("label", "labels") if key in row), None)


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        if not (key := next((key for key in ("image", "img") if key in item), None)):
            raise BadImage(f"it has the keys {brief(list(item))}, and none is image")
        return item[key], item.get(_label_key(item))
    if isinstance(item, tuple | list) and len(item) != 2:
        raise BadImage(f"it has {len(item)} values, and not an image and a label")
    return (item[0], item[1]) if isinstance(item, tuple | list) else (item, None)


def _as_file(image: Any, upright: bool) -> str | bytes:
    if isinstance(image, Mapping):  # Hugging Face's
        image = image.get("bytes") or image.get("path") or b""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image)
    if not isinstance(image, Image.Image):
        image = _from_array(image)
    elif image.format == "JPEG" and getattr(image, "tile", None) and (file := getattr(image, "fp", None)):
        file.seek(0)  # it is not yet decoded, so nothing has changed its pixels
        return bytes(file.read())
    pixels = ImageOps.exif_transpose(image) if upright else image.copy()
    pixels.info.clear()
    pixels.save(buffer := io.BytesIO(), "TIFF")  # it holds every mode, and is not compressed
    return buffer.getvalue()


def _from_array(image: Any) -> Image.Image:
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and (hasattr(image, "permute") or array.shape[2] > 4):
        array = array.transpose(1, 2, 0)  # torch has the channels first
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise BadImage(
            f"its image is a {type(image).__name__} of {array.dtype} in the shape {array.shape}. Give a path, bytes, a "
            "Pillow image or uint8 pixels, with no transform that normalises them"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
