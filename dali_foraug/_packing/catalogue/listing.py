"""Holds a split's records in little memory."""

import marshal
from array import array
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..._labels.files import imagenet_stem
from ..sources.base import SourceRecord
from ..sources.files import File

KINDS = ("original", "background", "foreground", "patch")
ORIGINAL = KINDS.index("original")


class Listing:
    """Records by number, in the order added. As objects, ImageNet's three million would take over a gigabyte."""

    def __init__(self) -> None:
        self.class_keys: dict[str | int | None, int] = {}  # maps each key to its index, in order of arrival
        self._classes, self._kinds = array("i"), array("B")
        self._data, self._bounds = bytearray(), array("q", [0])
        self._homes: list[tuple[type, str]] = []  # the type and the path of a run of files
        self._identities, self._is_linked = array("q"), array("B")
        self._drops_wordnet_ids = False

    def __len__(self) -> int:
        return len(self._kinds)

    def add(self, record: SourceRecord) -> None:
        file = record.file
        if not self._homes or self._homes[-1] != (type(file), file.path):
            self._homes.append((type(file), file.path))
        self._classes.append(self.class_keys.setdefault(record.class_key, len(self.class_keys)))
        self._kinds.append(KINDS.index(record.part))
        self._data += marshal.dumps((record.stem, len(self._homes) - 1, *file[1:]))
        self._bounds.append(len(self._data))
        found = record.found if record.part == "original" else None
        self._identities.append(hash(found.real) if found else 0)
        self._is_linked.append(bool(found and found.is_linked))

    @property
    def paths(self) -> set[str]:
        """The folders and archives that the files are in."""
        return {path for _, path in self._homes}

    @property
    def identities(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """For each photo in a folder, a hash of its real path, or else 0; and whether a link led to it."""
        return np.frombuffer(self._identities, np.int64), np.frombuffer(self._is_linked, np.bool_)

    def files(self) -> Iterator[File]:
        return map(self.file, range(len(self)))

    @property
    def classes(self) -> NDArray[np.int32]:
        """For each record, a position in `class_keys`."""
        return np.frombuffer(self._classes, np.int32)

    @property
    def kinds(self) -> NDArray[np.uint8]:
        """For each record, a position in KINDS."""
        return np.frombuffer(self._kinds, np.uint8)

    def stem(self, number: int) -> str:
        stem = self._fields(number)[0]
        return imagenet_stem(stem)[0] if self._drops_wordnet_ids else stem

    def name_as_imagenet_does(self) -> None:
        """Makes `stem` drop the WordNet id that Hugging Face appends to ImageNet's file names."""
        self._drops_wordnet_ids = True

    def file(self, number: int) -> File:
        _, home, *fields = self._fields(number)
        kind, path = self._homes[home]
        return kind(path, *fields)

    def _fields(self, number: int) -> tuple:
        return marshal.loads(self._data[self._bounds[number] : self._bounds[number + 1]])
