"""The images' names. The file is rows + 1 little-endian uint64 offsets, and then the UTF-8 stems that they bound."""

import operator
from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np
from numpy.typing import NDArray


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")  # file names need not be valid UTF-8


def encode_keys(stem_sizes: NDArray[np.integer], stems: bytes) -> list[bytes | memoryview]:
    """The file's pieces, from the encoded stems laid end to end and the size of each."""
    offsets = np.zeros(len(stem_sizes) + 1, "<u8")
    np.cumsum(stem_sizes, out=offsets[1:], dtype="<u8")
    return [offsets.data.cast("B"), stems]


class Keys(Sequence[str]):
    """Each row's "class/stem", decoded on demand."""

    def __init__(self, path: Path, labels: NDArray[np.uint32], classes: Sequence[str]) -> None:
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        text_start = 8 * (len(labels) + 1)
        self._offsets = data[:text_start].view("<u8")
        self._text = data[text_start:].data
        self._labels = np.asarray(labels)
        self._classes = classes

    def __len__(self) -> int:
        return len(self._labels)

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        if isinstance(row, slice):
            return [self[each] for each in range(len(self))[row]]
        row = range(len(self))[operator.index(row)]
        stem = str(self._text[self._offsets[row] : self._offsets[row + 1]], "utf-8", "surrogateescape")
        return f"{self._classes[self._labels[row]]}/{stem}"

    def __repr__(self) -> str:
        return f"<{len(self):,} keys, from {self[0]!r}>"
