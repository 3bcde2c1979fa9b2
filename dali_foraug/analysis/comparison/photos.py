"""Which of a pack's photos are trained on, and which are scored."""

from typing import NamedTuple

import numpy as np

from ..._support.messages import first_few
from ...errors import UsageError
from ...pack import Pack, Split
from .copies import Rows, identities

_HELD_OUT_SHARE = 0.2


class Part(NamedTuple):
    split: str
    subset: np.ndarray | None  # None for the whole split
    labels: np.ndarray
    pairs: int  # how many images have both a foreground and a background

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.labels)) if self.subset is None else self.subset

    def keys(self, pack: Pack) -> list[str]:
        return list(pack.split(self.split).keys.of_rows(self.rows))


class Photos(NamedTuple):
    train: Part
    scored: dict[str, Part]  # "val", which may be held out of train, and "test" if there is one
    copies: int  # how many photos are left out of val, or of a hold-out's training, for their bytes
    notes: list[str]

    @property
    def val(self) -> Part:
        return self.scored["val"]


def choose_photos(pack: Pack) -> Photos:
    """Uses only images that have an original, since any other would be recombined in the baseline too."""
    names = ["train", *(name for name in ("val", "test") if name in pack.splits)]
    pack.stage(*names, in_job=False)
    notes: list[str] = []
    splits = {name: pack.split(name) for name in names}  # once, since opening a split checks its whole index
    ids = {name: _with_originals(rows, notes) for name, rows in splits.items()}
    if bare := [name for name in names if name != "test" and not len(ids[name])]:
        raise UsageError(
            f"the {bare[0]} split of {pack.location} has no untouched photos. Pack again with --originals."
        )
    before = len(ids["train"]) + len(ids.get("val", ()))
    if "val" not in splits:
        splits["val"] = splits["train"]
        ids["train"], ids["val"] = _hold_out(pack, splits["train"], ids["train"], notes)

    parts: dict[str, Rows] = {name: (splits[name], ids[name]) for name in ("val", "test") if name in splits}
    seen, *of_parts = identities((splits["train"], ids["train"]), list(parts.values()))
    scored: dict[str, Part] = {}
    for name, contents in zip(parts, of_parts, strict=True):
        is_trained_on = np.isin(contents, seen[: len(ids["train"])])
        is_new = _is_first(contents) & ~np.isin(contents, seen)
        seen = np.concatenate([seen, contents])
        for are, reason in (is_trained_on, "are trained on"), (~is_new & ~is_trained_on, "are scored already"):
            if are.any():
                keys = first_few(list(splits[name].keys.of_rows(ids[name][are][:5])), int(are.sum()))
                notes.append(f"Not scored, as copies of photos that {reason}: {are.sum():,} of {name}'s ({keys}).")
        if is_new.any():
            scored[name] = _part(splits[name], ids[name][is_new])
    if "val" not in scored:
        raise UsageError(
            f"all {len(ids['val']):,} val photos of {pack.location} are copies of photos in train. "
            "Pack it with other photos in val, or with no val split."
        )
    train = _part(splits["train"], ids["train"])
    if len(np.unique(train.labels)) < 2:
        raise UsageError(f"{pack.location} has only one class to train on. Pack photos of two or more.")
    for name, part in {"train": train, **scored}.items():
        if absent := [repr(pack.classes[label]) for label in np.setdiff1d(np.arange(len(pack.classes)), part.labels)]:
            notes.append(f"There is no photo of {first_few(absent)} in {name}.")
    return Photos(train, scored, before - len(train.labels) - len(scored["val"].labels), notes)


def _with_originals(rows: Split, notes: list[str]) -> np.ndarray:
    ids = np.flatnonzero(rows.index["original"]["size"][: rows.num_images])
    if left_out := rows.num_images - len(ids):
        notes.append(f"{left_out:,} of the {rows.name} split's images have no original, and are left out.")
    return ids


def _is_first(contents: np.ndarray) -> np.ndarray:
    is_first = np.zeros(len(contents), bool)
    is_first[np.unique(contents, return_index=True)[1]] = True
    return is_first


def _hold_out(pack: Pack, rows: Split, ids: np.ndarray, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to train on and the rows to score. The copies of a held-out photo are in neither."""
    (contents,) = identities((rows, ids), [])
    distinct = np.flatnonzero(_is_first(contents))
    held_out = distinct[_stratified_share(rows.index["label"][ids[distinct]])]
    if not len(held_out):
        raise UsageError(f"{pack.location} has no val split, and no class with a photo to spare for one.")
    kept = ids[~np.isin(contents, contents[held_out])]
    notes.append(
        "The pack has no val split, so a fifth of each class is held out. Neither those photos nor their objects "
        "and backgrounds are trained on."
    )
    if copies := len(ids) - len(kept) - len(held_out):
        notes.append(f"Neither trained on nor scored, as copies of held-out photos: {copies:,}.")
    return kept, ids[held_out]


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
