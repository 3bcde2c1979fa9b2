"""A pack as a source: to copy it into the current format, or for its originals."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._labels.files import SPLITS
from ..._support.spelling import composed
from ...errors import UsageError
from ...pack.format import PARTS, jpeg_sizes
from ...pack.manifest import Manifest, SplitRecord
from ...pack.reader import Pack, Split
from ..image_files import ReadFailed
from .base import Source, SourceRecord
from .files import read_range
from .ratios import Ratios

_CHUNK_ROWS = 4096


class PackedPart(NamedTuple):
    path: str  # the path of the shard
    name: str
    offset: int
    size: int
    checksum: int
    jpeg_size: int
    mask_size: int
    mean_alpha: float

    def read(self) -> bytes:
        return self.read_with_mask()[0]

    def read_with_mask(self) -> tuple[bytes, bytes]:
        data = read_range(self.path, self.offset, self.size)
        if zlib.adler32(data) != self.checksum:
            raise ReadFailed("it is damaged in the old pack")
        return data[: self.jpeg_size], data[self.size - self.mask_size :]

    def stamp(self) -> object:
        return None  # the checksum is already one of the fields


class PackSource(Source):
    """A copy keeps every name, label and ratio. With `originals_only`, it supplies originals for another source."""

    layout = "a pack"
    is_sequential = states_splits = True
    is_folder = False

    def __init__(self, path: Path, *, originals_only: bool) -> None:
        self.pack = Pack(path)
        if unknown := sorted(set(self.pack.splits) - set(SPLITS)):
            raise UsageError(f"{path} has the split {unknown[0]}, which `pack` never writes. Pack its source again.")
        self._splits = {name: self.pack.split(name) for name in self.pack.splits}
        self._is_copy = self.has_pairs = not originals_only
        usable = [name for name, split in self._splits.items() if self._is_copy or split.counts["original"]["stored"]]
        super().__init__(path, usable)
        # Pairs find their originals by the class's name.
        if originals_only and (twice := [name for name, n in Counter(self.numbered_classes()).items() if n > 1]):
            raise UsageError(f"{path} has two classes named {twice[0]}. Rename one in its source, and pack that again.")

    def records(self, split: str) -> Iterator[SourceRecord]:
        old, classes = self._splits[split], self.pack.classes
        parts = PARTS if self._is_copy else ("original",)
        # In the order of the shards, where an image's parts lie together.
        order = np.argsort(_column(old, _place))
        paths = [str(path) for path in old.shard_paths]
        for start in range(0, len(order), _CHUNK_ROWS):
            numbers = order[start : start + _CHUNK_ROWS]
            for row, key in zip(old.rows(numbers), old.keys.of_rows(numbers), strict=True):
                label = int(row["label"])
                stem = key[len(classes[label]) + 1 :]
                for part in parts:
                    offset, shard, size, checksum, _, _ = row[part].item()
                    mask = (int(row["mask_size"]), float(row["mean_alpha"])) if part == "foreground" else (0, 0.0)
                    if size:
                        place = paths[shard], f"{key} ({part})", offset, size, checksum
                        file = PackedPart(*place, int(jpeg_sizes(row, part)), *mask)
                        yield SourceRecord(label, stem if self._is_copy else composed(stem), part, file)

    def numbered_classes(self) -> list[str]:
        return self.pack.classes if self._is_copy else [composed(name) for name in self.pack.classes]

    def ratios(self, split: str) -> Ratios:
        old = self._splits[split]
        return Ratios(self.path, _column(old, lambda rows: rows["ratio"]), lambda _: old.keys)

    def check_fit_for_patches(self) -> None:
        if changed := sum(split.counts["original"]["reencoded"] for split in self._splits.values()):
            raise UsageError(
                f"{changed:,} originals in {self.path} were shrunk, turned or encoded anew, and ForNet's patches are "
                "differences from ImageNet's own files. Give those as --originals."
            )

    def with_history(self, copy: Manifest) -> Manifest:
        """Adds the old pack's counts and skipped files, and in `copy_of` the packs whose loader states still apply."""
        old = self.pack.manifest
        splits = {name: _with_history(record, old.splits[name]) for name, record in copy.splits.items()}
        is_changed = any(record.skipped or record.counts["original"]["resized"] for record in copy.splits.values())
        is_whole = splits.keys() == old.splits.keys() and not is_changed
        return replace(copy, splits=splits, copy_of=[*old.copy_of, self.pack.fingerprint] if is_whole else [])


def _column(split: Split, pick: Callable[[NDArray[np.void]], NDArray[Any]]) -> NDArray[Any]:
    """Computes a value for each row in chunks, so that the whole index is never in memory."""
    chunks = np.array_split(np.arange(len(split.keys)), len(split.keys) // _CHUNK_ROWS + 1)
    return np.concatenate([pick(split.rows(numbers)).copy() for numbers in chunks])


def _place(rows: NDArray[np.void]) -> NDArray[np.int64]:
    """Returns a sort key that orders rows by shard, and then by offset."""
    return np.max(
        [(rows[part]["shard"].astype(np.int64) << 42) + rows[part]["offset"].astype(np.int64) for part in PARTS], axis=0
    )


def _with_history(new: SplitRecord, old: SplitRecord) -> SplitRecord:
    counts = {
        part: {what: min(count + old.counts[part][what], now["stored"]) for what, count in now.items()}
        for part, now in new.counts.items()
    }
    return replace(new, counts=counts, skipped=old.skipped + new.skipped)
