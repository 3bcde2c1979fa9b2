"""The splits of several packs, under one numbering of rows, labels and shards."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .format import PARTS, ROW, jpeg_sizes
from .keys import CHUNK_ROWS, Keys
from .reader import Split
from .storage import Storage

_WHOLE_ROW = f"V{ROW.itemsize}"  # rows as raw bytes, since NumPy copies structured rows field by field


class Member(NamedTuple):
    split: Split
    labels: NDArray[np.uint32]  # maps each label of this pack to its joined label


class JoinedSplit(Split):
    """The members' images, one member after another, then their lone backgrounds, and then the rows of `photos`.

    Images are sorted by label only within each member. A row of `photos` has its original as its background, and
    its label and ratio are meaningless. Rows are returned in the newest format, whatever the format of their pack.
    """

    def __init__(self, name: str, members: Sequence[Member], photos: Split | None, storage: Storage) -> None:
        splits = [each.split for each in members]
        self.name, self.members, self.photos = name, members, photos
        self.num_images = sum(each.num_images for each in splits)
        self.counts = {
            part: {what: sum(each.counts[part][what] for each in splits) for what in counted}
            for part, counted in splits[0].counts.items()
        }
        self._storage, self.shard_paths = storage, storage.shard_paths
        self._numbering = _Numbering(splits, photos)
        self._first_shards = [0, *accumulate(len(each.shard_paths) for each in splits)]
        self.keys = _JoinedKeys(self._numbering)

    @cached_property
    def index(self) -> NDArray[np.void]:
        """All rows, read into memory."""
        return self.rows(np.arange(len(self.keys)))

    def rows(self, numbers: ArrayLike) -> NDArray[np.void]:
        numbers = np.asarray(numbers, np.int64)
        rows = np.empty(len(numbers), _WHOLE_ROW)
        for owner, places, own_numbers in self._numbering.by_owner(numbers):
            own_rows = self._rows_of(owner, own_numbers)
            if len(own_rows) == len(numbers):
                return own_rows
            rows[places] = own_rows.view(_WHOLE_ROW)
        return rows.view(ROW)

    def _rows_of(self, owner: int, numbers: NDArray[np.int64]) -> NDArray[np.void]:
        rows = _in_newest_format(self._numbering.splits[owner].rows(numbers))
        if owner < len(self.members):
            rows["label"] = self.members[owner].labels.take(rows["label"])
        else:
            rows["background"], rows["background_jpeg_size"] = rows["original"], rows["original_jpeg_size"]
            rows["label"] = 0  # the photo's own label could exceed the number of classes
        for part in PARTS:
            rows[part]["shard"] += self._first_shards[owner]
        return rows


class _Numbering:
    """Finds the split that owns a joined row, and the row's number there."""

    def __init__(self, members: list[Split], photos: Split | None) -> None:
        self.splits = [*members, photos] if photos else members
        runs = [(owner, 0, each.num_images) for owner, each in enumerate(members)]
        runs += [(owner, each.num_images, len(each.keys)) for owner, each in enumerate(members)]
        runs += [(len(members), 0, len(photos.keys))] if photos else []
        self._owners, starts, ends = np.array(runs, np.int64).T
        self._ends = np.cumsum(ends - starts)
        self._shifts = ends - self._ends
        self.count = int(self._ends[-1])

    def by_owner(self, rows: NDArray[np.int64]) -> Iterator[tuple[int, NDArray[np.intp] | slice, NDArray[np.int64]]]:
        """Yields each owning split's number, the positions of its rows in `rows`, and their row numbers within it."""
        if not len(rows):
            return
        first, last = self._ends[:-1].searchsorted([rows.min(), rows.max()], side="right")
        if first == last:  # all in one run, as is usual in a sequential scan
            yield int(self._owners[first]), slice(None), rows + self._shifts[first]
            return
        runs = self._ends[:-1].searchsorted(rows, side="right")
        owners, own_rows = self._owners[runs], rows + self._shifts[runs]
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            places = np.flatnonzero(owners == owner)
            yield owner, places, own_rows[places]


class _JoinedKeys(Keys):
    """Each row's key in its own pack. Keys need not be unique across packs."""

    def __init__(self, numbering: _Numbering) -> None:
        self._numbering, self._count = numbering, numbering.count

    def of_rows(self, rows: Sequence[int] | NDArray[np.integer]) -> Iterator[str]:
        for first in range(0, len(rows), CHUNK_ROWS):
            chunk = np.asarray(rows[first : first + CHUNK_ROWS], np.int64)
            keys = np.empty(len(chunk), object)
            for owner, places, own_rows in self._numbering.by_owner(chunk):
                keys[places] = np.fromiter(self._numbering.splits[owner].keys.of_rows(own_rows), object)
            yield from keys


def _in_newest_format(rows: NDArray[np.void]) -> NDArray[np.void]:
    if rows.dtype == ROW:
        return rows
    widened = np.empty(len(rows), ROW)
    widened[list(rows.dtype.names or ())] = rows
    for part in PARTS:
        widened[f"{part}_jpeg_size"] = jpeg_sizes(rows, part)
    return widened
