"""A split's index and keys files, read in pieces and checked against the manifest."""

import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import PackError
from .manifest import FileRecord, damaged
from .storage import Storage, Version

_CHUNK_BYTES = 1 << 18


class CheckedFile:
    """Returns only bytes that match the manifest's checksum, or raises PackError. Any thread may call it."""

    def __init__(self, storage: Storage, name: str, record: FileRecord) -> None:
        storage.check_size(name, record.size)
        self.path, self._storage, self._name, self._record = storage.folder / name, storage, name, record
        self._checked_version: Version | None = None

    def chunks(self, first_size: int = _CHUNK_BYTES, size: int = _CHUNK_BYTES) -> Iterator[NDArray[np.uint8]]:
        """The whole file. Its checksum is compared after the last chunk."""
        crc, start, total, versions = 0, 0, self._record.size, set()
        while start < total:
            (chunk,), version = self._storage.gather(
                self._name, [start], min(size if start else first_size, total - start)
            )
            if version is None:
                raise damaged(self.path, "it ends early")
            crc, start = zlib.crc32(chunk, crc), start + len(chunk)
            versions.add(version)
            yield chunk
        if crc != self._record.crc32:
            raise damaged(self.path, "its checksum does not match")
        self._checked_version = versions.pop() if len(versions) == 1 else None

    def check(self) -> None:
        for _ in self.chunks():
            pass

    def gather(self, offsets: ArrayLike, size: int) -> NDArray[np.uint8]:
        """Returns one row of `size` bytes for each offset."""
        while True:
            pieces, version = self._storage.gather(self._name, offsets, size)
            if version is not None and version == self._checked_version:
                return pieces
            self._storage.forget(self._name)  # a repair may have renamed another file into its place
            try:
                self.check()  # a file that was only touched, or copied over with the same bytes, is still good
            except PackError as error:
                if error.__cause__:
                    raise
                raise PackError(
                    f"{self.path} changed while it was in use. If the same pack is being copied over it, go on once "
                    "that is done. Give a different pack a folder of its own."
                ) from None
            if np.max(offsets) + size > self._record.size:
                raise damaged(self.path, "it points past its own end")
