"""Determines the classes of a pack, and the label of each source record."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..._support.messages import first_few
from ..._support.spelling import lookalike_key
from ...errors import UsageError
from ..sources.files import location
from .listing import ORIGINAL, Listing

NO_LABEL = -1


def settle_classes(listings: list[Listing], numbered: list[str] | None) -> list[str]:
    """Returns the class names in label order: the source's own numbering if it has one, or else torchvision's order."""
    named = {key for listing in listings for key in listing.class_keys if isinstance(key, str)}
    if numbered is None:
        classes = sorted(named)
    else:
        if named and named.isdisjoint(numbered):
            from_pairs = _names_from_pairs(listings)
            numbered = [from_pairs.get(label, name) for label, name in enumerate(numbered)]
        classes = numbered + sorted(named - set(numbered))
    plain = {name: lookalike_key(name) for name in sorted(named)}
    counts = Counter(plain.values())
    if alike := [repr(name) for name in plain if counts[plain[name]] > 1]:
        raise UsageError(f"the classes {first_few(alike)} are nearly the same. Spell them alike, or further apart.")
    return classes


def label_records(listing: Listing, classes: list[str]) -> NDArray[np.int32]:
    """Returns each record's label. An original with no class takes that of the pair with its stem, or NO_LABEL."""
    by_key: dict[str | int | None, int] = {None: NO_LABEL, **{name: label for label, name in enumerate(classes)}}
    known = np.array([key if isinstance(key, int) else by_key[key] for key in listing.class_keys], np.int32)
    labels = known[listing.classes]
    for original, pair in _pairs_by_stem(listing, labels == NO_LABEL):
        labels[original] = labels[pair]
    return labels


def _pairs_by_stem(listing: Listing, chosen: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """Yields each chosen original and a pair record with its stem, unless pairs of several classes have that stem."""
    is_original, classes = listing.kinds == ORIGINAL, listing.classes
    if not np.any(chosen & is_original):
        return
    pairs: dict[str, int | None] = {}
    for number in map(int, np.flatnonzero(~is_original)):
        first = pairs.setdefault(stem := listing.stem(number), number)
        if first is not None and classes[first] != classes[number]:
            pairs[stem] = None
    for number in map(int, np.flatnonzero(chosen & is_original)):
        if (pair := pairs.get(listing.stem(number))) is not None:
            yield number, pair


def _names_from_pairs(listings: list[Listing]) -> dict[int, str]:
    """Maps the originals' numeric labels to the class names of their pairs."""
    firsts: dict[str | int, tuple[tuple[int, str], str]] = {}  # by label and by name: (label, name), and a file
    for listing in listings:
        keys, seen = list(listing.class_keys), set()
        for original, pair in _pairs_by_stem(listing, listing.kinds == ORIGINAL):
            label, name = keys[listing.classes[original]], keys[listing.classes[pair]]
            if not isinstance(label, int) or not isinstance(name, str) or (label, name) in seen:
                continue
            seen.add((label, name))
            where = location(listing.file(original))
            for key in label, name:
                (other_label, other_name), other = firsts.setdefault(key, ((label, name), where))
                if (other_label, other_name) != (label, name):
                    raise UsageError(
                        f"the originals' labels do not fit the pairs' classes: {where} has label {label} and is in "
                        f"{name}, but {other} has label {other_label} and is in {other_name}. Give the photos that the "
                        "pairs were cut from."
                    )
    return dict(both for both, _ in firsts.values())
