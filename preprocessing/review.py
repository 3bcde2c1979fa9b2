"""Finds the cut-outs that a person should look at first."""

from collections.abc import Mapping
from typing import NamedTuple

from .output import DONE, Entry

REVIEW_NAME = "review.csv"
_LEAST_RATIO, _MOST_RATIO = 0.02, 0.8
_MOST_EDGE_SHARE = 0.5
_MOST_PIECES = 3
_LEAST_PROBABILITY = 0.1


class Doubt(NamedTuple):
    weight: float  # over 1, and the larger the worse
    reason: str


def doubt_about(entry: Entry) -> Doubt | None:
    """The strongest sign that a finished cut-out is wrong. Each sign is weighed by how far it is past its limit."""
    signs = [
        Doubt(_LEAST_RATIO / max(entry.ratio, 1e-6), f"only {entry.ratio:.1%} of the photo"),
        Doubt(entry.ratio / _MOST_RATIO, f"as much as {entry.ratio:.0%} of the photo"),
        Doubt(entry.edge_share / _MOST_EDGE_SHARE, f"along {entry.edge_share:.0%} of the photo's edge"),
        Doubt(entry.pieces / _MOST_PIECES, f"in {entry.pieces} pieces"),
    ]
    if entry.probabilities:
        on_foreground, on_background = entry.probabilities
        reason = f"the class scores {on_background:.0%} on the background, {on_foreground:.0%} on the cut-out"
        signs.append(Doubt(on_background / max(on_foreground, _LEAST_PROBABILITY), reason))
    strongest = max(signs)
    return strongest if strongest.weight > 1 else None


class Review(NamedTuple):
    """Photos' keys, each with a note."""

    doubtful: dict[str, str]  # the worst first
    missed: dict[str, str]
    others: dict[str, str]


def review(entries: Mapping[str, Entry]) -> Review:
    doubts = {key: doubt for key, entry in entries.items() if entry.status == DONE and (doubt := doubt_about(entry))}
    return Review(
        {key: doubts[key].reason for key in sorted(doubts, key=lambda key: -doubts[key].weight)},
        {key: f"{entry.status}: {entry.reason}" for key, entry in entries.items() if entry.status != DONE},
        {key: "" for key, entry in entries.items() if entry.status == DONE and key not in doubts},
    )
