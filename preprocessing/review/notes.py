"""Finds the cut-outs that a person should look at first."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from dali_foraug._cutouts.doubts import doubt_about
from dali_foraug._cutouts.journal import DONE, Entry

REVIEW_NAME = "review.csv"


class Review(NamedTuple):
    """Maps each photo's key to a note, in three groups."""

    doubtful: dict[str, str]  # the worst first
    missed: dict[str, str]
    others: dict[str, str]

    def without(self, keys: Set[str]) -> "Review":
        return Review(*({key: note for key, note in notes.items() if key not in keys} for notes in self))


def review(entries: Mapping[str, Entry]) -> Review:
    doubts = {key: doubt for key, entry in entries.items() if entry.status == DONE and (doubt := doubt_about(entry))}
    return Review(
        {key: doubts[key].reason for key in sorted(doubts, key=lambda key: -doubts[key].weight)},
        {key: f"{entry.status}: {entry.reason}" for key, entry in entries.items() if entry.status != DONE},
        {key: "" for key, entry in entries.items() if entry.status == DONE and key not in doubts},
    )
