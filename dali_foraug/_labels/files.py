"""What the names of files and folders mean, for every kind of source."""

import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from PIL import Image

from .._support.spelling import composed

SPLITS = ("train", "val", "test")
SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_WITH_ITS_CLASS = re.compile(r"((?:n\d{8}|ILSVRC2012_val)_\d+)_(n\d{8})")
# Files and folders that operating systems, file servers and Python leave among photos.
_LITTER = {"__macosx", "__pycache__", "@eadir", "#recycle", "$recycle.bin", "system volume information", "lost+found"}
_LITTER |= {"@recycle", "#snapshot", "thumbs.db", "desktop.ini"}
# EPS starts Ghostscript, and IPTC can hold an EPS. Pillow recognises the others but cannot decode them.
_UNREAD_FORMATS = {"EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF"}


@cache
def image_formats() -> tuple[str, ...]:
    """Returns the formats that the installed Pillow decodes, the common ones first."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    usual = ("JPEG", "PNG", "WEBP")
    return tuple(sorted(set(Image.OPEN) - _UNREAD_FORMATS, key=lambda name: (name not in usual, Image.ID.index(name))))


@cache
def _image_suffixes() -> frozenset[str]:
    formats = {*image_formats(), "MPO"}  # Pillow opens MPO files through its JPEG reader
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in formats)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def suffix_of(name: str) -> str:
    """Returns the file extension in lower case, with its dot, or "" if there is none."""
    _, dot, suffix = name.rpartition(".")
    return dot + suffix.lower() if dot and "/" not in suffix else ""


def is_image_name(name: str) -> bool:
    return suffix_of(name) in _image_suffixes() and not is_hidden(name.rpartition("/")[2])


def stem_of(name: str) -> str:
    """Returns the name in Unicode NFC, without its extension if that is an image's."""
    return composed(name.rpartition(".")[0] if suffix_of(name) in _image_suffixes() else name)


def imagenet_stem(stem: str) -> tuple[str, str | None]:
    """Splits off the WordNet id that Hugging Face's ImageNet appends to each stem. The id is None if absent."""
    match = _WITH_ITS_CLASS.fullmatch(stem)
    return (match[1], match[2]) if match else (stem, None)


def as_class_name(text: str) -> str:
    """Makes free text a valid, non-hidden folder name, since classes are folders in keys and in `segment`'s output."""
    name = re.sub(r"[/\\\0]", "_", composed(text))
    return f"_{name}" if is_hidden(name) or not name else name


def split_in(name: str) -> str | None:
    """Returns the split in a name such as "seg_train" or "validation-00001-of-00014", if it mentions exactly one."""
    splits = {SPLIT_BY_NAME[word] for word in re.findall(r"[a-z]+", name.lower()) if word in SPLIT_BY_NAME}
    return splits.pop() if len(splits) == 1 else None


class Photo(NamedTuple):
    """A labelled photo in a file of its own, under the name that `pack` gives it."""

    split: str
    class_name: str
    stem: str
    path: str

    @property
    def key(self) -> str:
        return f"{self.split}/{self.class_name}/{self.stem}"
