"""A split's index, and the checks that it passes when it is opened."""

import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .files import CheckedFile
from .format import MAX_JPEG_SIDE, PARTS, ROW, SEEK_HEADER, seek_table_start
from .manifest import FileRecord, SplitRecord, damaged
from .storage import Storage

_CHUNK_ROWS = 4096  # stays in the L2 cache over the many passes of the range check


def index_header(rows: int, row: np.dtype = ROW) -> bytes:
    """The .npy header. Spelled out here because NumPy's own padding has changed between releases."""
    text = repr({"descr": row.descr, "fortran_order": False, "shape": (int(rows),)}).encode()
    return b"\x93NUMPY\x01\x00" + (1014).to_bytes(2, "little") + text.ljust(1013) + b"\n"


def write_file(path: Path, pieces: Iterable[bytes | memoryview]) -> FileRecord:
    crc = 0
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece)
            crc = zlib.crc32(piece, crc)
        return FileRecord(file.tell(), crc)


def is_image(rows: NDArray[np.void]) -> NDArray[np.bool_]:
    return (rows["original"]["size"] | rows["foreground"]["size"]) > 0


class Index:
    """Reads rows of a split's index file, after validating the whole file on opening. Any thread may call it."""

    def __init__(self, storage: Storage, name: str, split: SplitRecord, num_classes: int, row: np.dtype) -> None:
        path, header = storage.folder / name, index_header(split.rows, row)
        if split.index.size != len(header) + split.rows * row.itemsize:
            raise damaged(path, "its size does not fit the manifest's count of rows")
        self._file = CheckedFile(storage, name, split.index)
        self._row, self._start, self._count = row, len(header), split.rows
        self.mapped = partial(storage.mapped, name, row, len(header), split.rows)
        chunks = self._file.chunks(len(header), _CHUNK_ROWS * row.itemsize)
        if next(chunks).tobytes() != header:
            raise damaged(path, "its header is wrong")
        if fault := _first_fault((chunk.view(row) for chunk in chunks), split, num_classes):
            raise damaged(path, fault)

    def take(self, numbers: ArrayLike) -> NDArray[np.void]:
        numbers = np.asarray(numbers, np.int64)
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < self._count:
            raise IndexError(f"the rows of {self._file.path} go from 0 to {self._count - 1}")
        size = self._row.itemsize
        return self._file.gather(self._start + numbers * size, size).view(self._row)[:, 0]


def _first_fault(chunks: Iterable[NDArray[np.void]], split: SplitRecord, num_classes: int) -> str | None:
    shard_sizes = np.array([shard.size for shard in split.shards], np.uint64)
    start, last_order, fault = 0, 0, None
    # Keep reading after a bad row so that the checksum is verified: a checksum mismatch is the clearer error.
    for rows in chunks:
        lone = np.arange(start, start + len(rows)) >= split.images
        order = rows["label"] + lone * num_classes
        for what, wrong in _faults(rows, lone, np.diff(order, prepend=last_order), shard_sizes, num_classes):
            if fault is None and wrong.any():
                fault = f"row {start + wrong.argmax()} has an impossible {what}"
        start, last_order = start + len(rows), order[-1]
    return fault


def _faults(
    rows: NDArray[np.void],
    lone: NDArray[np.bool_],
    label_steps: NDArray[np.int64],
    shard_sizes: NDArray[np.uint64],
    num_classes: int,
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each kind of value that the loader cannot use, with the rows that have it."""
    present = {}
    for name in PARTS:
        # Copies, because NumPy vectorises only contiguous arrays.
        offset, shard, size, height, width = (
            rows[name][field].copy() for field in ("offset", "shard", "size", "height", "width")
        )
        present[name] = size > 0
        limit = shard_sizes.take(shard, mode="clip")
        yield f"{name} shard", shard >= len(shard_sizes)
        yield f"{name} byte range", (offset > limit) | (offset + size > limit)
        bad_sides = (np.minimum(height, width) == 0) | (np.maximum(height, width) > MAX_JPEG_SIDE)
        yield f"{name} height or width", present[name] & bad_sides
    jpeg_size, mask_size = rows["foreground_jpeg_size"].astype(np.int64), rows["mask_size"].copy()
    size, height = rows["foreground"]["size"].copy(), rows["foreground"]["height"].astype(np.uint32)
    bad_sizes = (jpeg_size == 0) | (jpeg_size + mask_size > size) | (mask_size < 8 * height + 4)
    yield "mask size", present["foreground"] & (bad_sizes | ((size | mask_size) & 3 != 0))
    for name in PARTS if rows.dtype == ROW else ():
        jpeg_size = rows[f"{name}_jpeg_size"].astype(np.int64)
        least_size = seek_table_start(jpeg_size) + SEEK_HEADER.itemsize + (mask_size if name == "foreground" else 0)
        yield f"{name} JPEG size", present[name] & ((jpeg_size == 0) | (least_size > rows[name]["size"]))
    yield "label", (rows["label"] >= num_classes) | (label_steps < 0)
    image = present["original"] | present["foreground"]
    yield "set of parts", (image == lone) | ~(image | present["background"])
    for name in ("ratio", "mean_alpha"):
        share = rows[name].copy()
        yield name, ~((share >= 0) & (share <= 1))
