"""Checks that each photo goes into one place, and into the split that its folders name."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..._labels.files import SPLIT_BY_NAME, split_in
from ..._labels.gaps import Gaps
from ..._support.messages import first_few
from ...errors import UsageError
from ..sources.base import Source, SourceRecord
from ..sources.files import location
from .classes import NO_LABEL
from .listing import Listing

_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(SPLIT_BY_NAME)})(?![a-z])")


class SplitNames:
    """Watches a source's records for folders that are named for another split than the one that they go into."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._counts: Counter[tuple[str, str]] = Counter()  # by the folder's name, and the split that it goes into
        self._firsts: dict[tuple[str, str], str] = {}

    def add(self, record: SourceRecord, split: str) -> None:
        if self._source.states_splits or record.part != "original" or record.class_key is None:
            return
        for folder in _named_folders(record.file.name.rpartition("/")[0]):
            if folder != record.class_key:
                self._counts[folder, split] += 1
                self._firsts.setdefault((folder, split), location(record.file))

    def check(self) -> None:
        rests = Counter(rest for rest, _ in {(_rest(folder), split_in(folder)) for folder, _ in self._counts})
        for (folder, split), count in self._counts.items():
            named = split_in(folder)
            # "test_tube" is no split unless there is a "train_tube", and a split's folder "train" may hold trains.
            is_split = named == "val" or not re.search("[a-z]", _rest(folder)) or rests[_rest(folder)] > 1
            if is_split and named != split and (named != "train" or self._source.is_unsplit):
                raise UsageError(
                    f"{self._source.path} has a folder named {folder}, whose images would go into {split}: "
                    f"{first_few([self._firsts[folder, split]], count)}. {self._source.splits_remedy}"
                )


def drop_repeats(listings: Mapping[str, Listing], labels: Mapping[str, NDArray[np.int32]], gaps: Gaps) -> None:
    """Of the labelled names that links give one file, takes the label from all but one: its own, or else the first."""
    if not any(listing.identities[1].any() for listing in listings.values()):
        return
    names = list(listings)
    identities, is_linked = (
        np.concatenate(each) for each in zip(*(listings[n].identities for n in names), strict=True)
    )
    starts, all_labels = np.cumsum([0, *map(len, listings.values())]), np.concatenate([labels[name] for name in names])
    order = np.lexsort((is_linked, identities))
    order = order[(identities[order] != 0) & (all_labels[order] != NO_LABEL)]
    _, firsts, groups = np.unique(identities[order], return_index=True, return_inverse=True)
    kept = order[firsts][groups]

    def place(number: int) -> tuple[str, int]:
        index = int(starts.searchsorted(number, "right")) - 1
        return names[index], int(number - starts[index])

    for repeat, first in zip(order[order != kept], kept[order != kept], strict=True):
        (split, own), (other_split, other) = place(repeat), place(first)
        labels[split][own] = NO_LABEL
        if (split, all_labels[repeat]) != (other_split, all_labels[first]):
            both = f"{location(listings[split].file(own))} is {location(listings[other_split].file(other))}"
            gaps.add("links that put a photo into a second split or class", [both], "Remove one of each.")


@lru_cache(1024)
def _named_folders(path: str) -> list[str]:
    return [folder for folder in path.split("/") if split_in(folder)]


def _rest(folder: str) -> str:
    return _SPLIT_WORD.sub("", folder.lower())
