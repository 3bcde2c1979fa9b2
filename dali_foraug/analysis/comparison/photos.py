"""Which of a pack's photos are trained on, and which are kept for validation."""

from typing import NamedTuple

import numpy as np

from ..._support.messages import first_few
from ...errors import UsageError
from ...pack import Pack, Split

_HELD_OUT_SHARE = 0.2


class Part(NamedTuple):
    split: str
    subset: np.ndarray | None  # None for the whole split
    labels: np.ndarray
    pairs: int  # how many images have both a foreground and a background


class Photos(NamedTuple):
    train: Part
    val: Part
    notes: list[str]


def choose_photos(pack: Pack) -> Photos:
    """Uses only images that have an original, since any other would be recombined in the baseline too."""
    pack.stage("train", *{"val"}.intersection(pack.splits), in_job=False)
    notes: list[str] = []
    rows = pack.split("train")  # once, since opening a split checks its whole index
    train = _with_originals(pack, rows, notes)
    if "val" in pack.splits:
        val_rows = pack.split("val")
        parts = _part(rows, train), _part(val_rows, _with_originals(pack, val_rows, notes))
    else:
        is_held_out = _stratified_share(rows.index["label"][train])
        if not is_held_out.any():
            raise UsageError(f"{pack.location} has no val split, and no class with a photo to spare for one.")
        parts = _part(rows, train[~is_held_out]), _part(rows, train[is_held_out])
        notes.append(
            "The pack has no val split, so a fifth of each class is held out. Neither those photos nor their objects "
            "and backgrounds are trained on."
        )
    if len(np.unique(parts[0].labels)) < 2:
        raise UsageError(f"{pack.location} has only one class to train on. Pack photos of two or more.")
    for part, purpose in zip(parts, ("train on", "validate on"), strict=True):
        if absent := [repr(pack.classes[label]) for label in np.setdiff1d(np.arange(len(pack.classes)), part.labels)]:
            notes.append(f"There is no photo of {first_few(absent)} to {purpose}.")
    return Photos(*parts, notes)


def _with_originals(pack: Pack, rows: Split, notes: list[str]) -> np.ndarray:
    ids = np.flatnonzero(rows.index["original"]["size"][: rows.num_images])
    if not len(ids):
        raise UsageError(
            f"the {rows.name} split of {pack.location} has no untouched photos. Pack again with --originals."
        )
    if left_out := rows.num_images - len(ids):
        notes.append(f"{left_out:,} of the {rows.name} split's images have no original, and are left out.")
    return ids


def _stratified_share(labels: np.ndarray) -> np.ndarray:
    """Marks the photos to hold out, alike for every seed. A class of two or more has a photo in each part."""
    # RandomState's stream is frozen, so runs from before and after an upgrade of NumPy hold out the same photos.
    by_class = np.lexsort((np.random.RandomState(0).random_sample(len(labels)), labels))
    sizes = np.bincount(labels)
    wanted = np.maximum(np.round(sizes * _HELD_OUT_SHARE), sizes > 1)
    places_in_class = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    is_chosen = np.empty(len(labels), bool)
    is_chosen[by_class] = places_in_class < np.repeat(wanted, sizes)
    return is_chosen


def _part(rows: Split, ids: np.ndarray) -> Part:
    has_pair = (rows.index["foreground"]["size"][ids] > 0) & (rows.index["background"]["size"][ids] > 0)
    return Part(rows.name, None if len(ids) == rows.num_images else ids, rows.index["label"][ids], int(has_pair.sum()))
