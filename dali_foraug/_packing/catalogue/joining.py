"""Joins the records of one split into images, by class and stem."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._labels.files import suffix_of
from ..._support.messages import first_few
from ...errors import UsageError
from ..sources.files import File, location
from .classes import NO_LABEL
from .listing import KINDS, ORIGINAL, Listing

_ABSENT = -1


class SourceImage(NamedTuple):
    label: int
    class_name: str
    stem: str
    files: dict[str, File]  # by part
    ratio: float | None  # if the source states one

    @property
    def key(self) -> str:
        return f"{self.class_name}/{self.stem}"


class SourceSplit:
    """A split's images, each with at most one file for a part. Records without a label are left out.

    Images are sorted by label and stem, or with `keep_order` are in the order of their first records.
    """

    def __init__(
        self, name: str, listing: Listing, labels: NDArray[np.int32], classes: list[str], keep_order: bool
    ) -> None:
        self.name, self._listing, self._classes = name, listing, classes
        self._new_stems: dict[int, str] = {}  # by record, for photos that share a stem
        clashes: list[str] = []
        records = array("i")
        order = np.argsort(labels, kind="stable")
        for numbers in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
            if len(numbers) and labels[numbers[0]] != NO_LABEL:
                self._join_class(numbers, records, clashes)
        if clashes:
            raise UsageError(
                f"some files have the same stem, which is what joins a pair and its original: {first_few(clashes)}. "
                "Rename or remove one of each."
            )
        self._records = np.frombuffer(records, np.int32).reshape(-1, len(KINDS))  # record numbers, by image and part
        if keep_order:
            self._records = self._records[np.argsort(self._first_records())]
        self.labels = labels[self._first_records()]
        self._ratios = np.full(len(self), np.nan)

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[SourceImage]:
        return map(self.image, range(len(self)))

    def image(self, place: int) -> SourceImage:
        numbers = {
            part: number for part, number in zip(KINDS, self._records[place].tolist(), strict=True) if number >= 0
        }
        files = {part: self._listing.file(number) for part, number in numbers.items()}
        label, ratio = int(self.labels[place]), float(self._ratios[place])
        stem = self._stem(min(numbers.values()))
        return SourceImage(label, self._classes[label], stem, files, ratio if ratio >= 0 else None)

    def has(self, *parts: str) -> NDArray[np.bool_]:
        """Returns, for each image, whether it has any of these parts."""
        return np.asarray(np.any(self._records[:, [KINDS.index(part) for part in parts]] != _ABSENT, axis=1))

    def keys(self) -> Iterator[str]:
        for label, number in zip(self.labels, self._first_records(), strict=True):
            yield f"{self._classes[label]}/{self._stem(int(number))}"

    def take_ratios(self, keys: Iterable[str], values: NDArray[np.floating], path: Path) -> NDArray[np.bool_]:
        """Stores the ratios, and returns which keys name an image. Keys are compared by 64-bit hash to save memory."""
        own, given = (np.fromiter(map(hash, each), np.int64) for each in (self.keys(), keys))
        order = np.argsort(own)
        places = order.take(np.searchsorted(own, given, sorter=order), mode="clip")
        is_found = own[places] == given
        places, values = places[is_found], values[is_found]
        self._ratios[places] = values
        if len(overwritten := np.flatnonzero(abs(self._ratios[places] - values) > 0)):
            image, other = self.image(places[overwritten[0]]), values[overwritten[0]]
            raise UsageError(f"{path} gives {image.key} two different ratios, {other} and {image.ratio}. Remove one.")
        return is_found

    def drop_pairs(self, keys: Set[str]) -> set[str]:
        """Keeps only the originals of these images. Returns the keys that named a pair."""
        is_pair = self.has(*KINDS[1:])
        places = {key: place for place, key in enumerate(self.keys()) if key in keys and is_pair[place]}
        self._records[list(places.values()), 1:] = _ABSENT
        kept = self.has(*KINDS)
        self._records, self.labels, self._ratios = self._records[kept], self.labels[kept], self._ratios[kept]
        return set(places)

    def _first_records(self) -> NDArray[np.uint32]:
        return self._records.view(np.uint32).min(axis=1)  # as an unsigned value, _ABSENT is the largest

    def _stem(self, number: int) -> str:
        return self._new_stems.get(number) or self._listing.stem(number)

    def _join_class(self, numbers: NDArray[np.intp], records: array, clashes: list[str]) -> None:
        by_stem: dict[str, array] = {}
        repeated: dict[tuple[str, int], list[int]] = {}
        for number, kind in zip(map(int, numbers), self._listing.kinds[numbers].tolist(), strict=True):
            stem = self._listing.stem(number)
            image = by_stem.get(stem) or by_stem.setdefault(stem, array("i", [_ABSENT] * len(KINDS)))
            if image[kind] == _ABSENT:
                image[kind] = number
            else:
                repeated.setdefault((stem, kind), [image[kind]]).append(number)
        for (stem, kind), same in repeated.items():
            is_named_by_pair = max(by_stem[stem][1:]) != _ABSENT
            if kind != ORIGINAL or is_named_by_pair:
                clashes.append(" and ".join(location(self._listing.file(number)) for number in same[:2]))
            else:
                del by_stem[stem]
                self._disambiguate(stem, same, by_stem)
        for stem in sorted(by_stem):
            records += by_stem[stem]

    def _disambiguate(self, stem: str, originals: list[int], by_stem: dict[str, array]) -> None:
        """Makes stems unique: N.jpg and N.png keep their extensions, and photos with identical names are numbered."""
        counts: Counter[str] = Counter()
        for number in originals:
            name = new = stem + suffix_of(self._listing.file(number).name)
            while new in by_stem and by_stem[new][ORIGINAL] != _ABSENT:
                counts[name] += 1
                new = f"{name}~{counts[name] + 1}"
            by_stem.setdefault(new, array("i", [_ABSENT] * len(KINDS)))[ORIGINAL] = number
            self._new_stems[number] = new
