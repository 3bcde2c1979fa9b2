"""The images' names. The file holds rows + 1 little-endian uint64 offsets, then the UTF-8 stems that they delimit."""

import operator
from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np
from numpy.typing import NDArray

from .files import CheckedFile
from .index import Index
from .manifest import SplitRecord, damaged
from .storage import Storage

CHUNK_ROWS = 4096


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")  # file names need not be valid UTF-8


def encode_keys(stem_sizes: NDArray[np.integer], stems: bytes) -> list[bytes | memoryview]:
    """Returns the keys file in pieces, given the concatenated encoded stems and the size of each."""
    offsets = np.zeros(len(stem_sizes) + 1, "<u8")
    np.cumsum(stem_sizes, out=offsets[1:], dtype="<u8")
    return [offsets.data.cast("B"), stems]


class Keys(Sequence[str]):
    """Each row's "class/stem", read on demand."""

    def __init__(self, storage: Storage, name: str, split: SplitRecord, index: Index, classes: Sequence[str]) -> None:
        self._count, self._text_start = split.rows, 8 * (split.rows + 1)
        if split.keys.size < self._text_start:
            raise damaged(storage.folder / name, "it has too few keys")
        self._file, self._index, self._classes = CheckedFile(storage, name, split.keys), index, classes
        self._text_size = split.keys.size - self._text_start
        if not self._offsets_rise():  # unordered offsets could make each key as long as the whole file
            raise damaged(self._file.path, "its offsets are out of order")

    def _offsets_rise(self) -> bool:
        """Reads the whole file, so that its checksum is verified too."""
        rise, last, bytes_left = True, np.uint64(0), self._text_start
        for chunk in self._file.chunks():
            if len(offsets := chunk[:bytes_left].view("<u8")):
                rise &= bool(last <= offsets[0] and (offsets[:-1] <= offsets[1:]).all())
                last, bytes_left = offsets[-1], bytes_left - offsets.nbytes
        return rise and int(last) <= self._text_size

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, row: int) -> str: ...
    @overload
    def __getitem__(self, row: slice) -> list[str]: ...
    def __getitem__(self, row: int | slice) -> str | list[str]:
        rows = range(len(self))
        if isinstance(row, slice):
            return list(self.of_rows(rows[row]))
        return next(self.of_rows([rows[operator.index(row)]]))

    def __iter__(self) -> Iterator[str]:
        return self.of_rows(range(len(self)))

    def of_rows(self, rows: Sequence[int] | NDArray[np.integer]) -> Iterator[str]:
        """Yields the keys of these rows, much faster than indexing them one at a time."""
        for first in range(0, len(rows), CHUNK_ROWS):
            chunk = np.asarray(rows[first : first + CHUNK_ROWS], np.int64)
            labels = self._index.take(chunk)["label"].tolist()
            starts, ends = self._file.gather(8 * chunk, 16).view("<u8").T.tolist()
            low = min(starts)
            text = self._file.gather([self._text_start + low], max(ends) - low).tobytes()
            for label, start, end in zip(labels, starts, ends, strict=True):
                yield f"{self._classes[label]}/{text[start - low : end - low].decode('utf-8', 'surrogateescape')}"

    def __repr__(self) -> str:
        return f"<{len(self):,} keys, from {self[0]!r}>"
