"""Finds the photos of a pack that were packed from the same bytes."""

import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from ...pack import Split
from ...pack.format import jpeg_sizes

_COARSE_SIDE, _FINE_SIDE = 8, 96
_TOLERANCE = 8  # the levels by which shrinking and encoding may move a thumbnail's pixel

Rows = tuple[Split, np.ndarray]


def identities(train: Rows, scored: Sequence[Rows]) -> list[np.ndarray]:
    """Numbers each part's photos so that copies share a number, train's first.

    With no scored part, all of train's copies are found. Otherwise those that are only in train may be missed.
    """
    parts = [train, *scored]
    ends = np.cumsum([len(ids) for _, ids in parts])
    part_of, ids = np.repeat(np.arange(len(parts)), np.diff(ends, prepend=0)), np.concatenate([i for _, i in parts])
    # Only photos of one size, in bytes and in pixels, are read.
    _, kinds, counts = np.unique(np.concatenate(list(map(_sizes, parts))), return_inverse=True, return_counts=True)
    suspects = np.flatnonzero((counts[kinds] > 1) & np.isin(kinds, kinds[ends[0] :] if scored else kinds))
    numbers = np.arange(len(ids))
    first: dict[bytes, int] = {}
    for place in suspects.tolist():
        jpeg = parts[part_of[place]][0].read(int(ids[place]), "original")
        numbers[place] = first.setdefault(hashlib.sha256(jpeg).digest(), place)
    by_part = np.split(numbers, ends[:-1])
    for part, own in zip(scored, by_part[1:], strict=True):
        for place, twin in _shrunk_copies(train, part):
            numbers[numbers == own[place]] = numbers[twin]
    return by_part


def _sizes(part: Rows) -> np.ndarray:
    split, ids = part
    places = split.index["original"][ids]
    return (
        jpeg_sizes(split.index, "original")[ids].astype(np.int64) << 32
        | places["height"].astype(np.int64) << 16
        | places["width"]
    )


def _shrunk_copies(train: Rows, scored: Rows) -> list[tuple[int, int]]:
    """`pack` shrinks a large photo in train and not in val, so only their pixels show that two are one.

    Returns the places of each such pair, in `scored` and in `train`.
    """
    parts = scored, train
    sides = [np.maximum(*(split.index["original"][side][ids] for side in ("height", "width"))) for split, ids in parts]
    limits = [
        own.max(initial=0) for own, (split, _) in zip(sides, parts, strict=True) if split.counts["original"]["resized"]
    ]
    large = [np.flatnonzero(own >= min(limits, default=np.inf)) for own in sides]
    if not all(map(len, large)):
        return []
    ours, theirs = (_thumbnails(split, ids[own], _COARSE_SIDE) for (split, ids), own in zip(parts, large, strict=True))
    distances, nearest = KDTree(theirs).query(ours, p=np.inf, distance_upper_bound=2 * _TOLERANCE)
    places = large[0][is_near := np.isfinite(distances)], large[1][nearest[is_near]]
    side = min(_FINE_SIDE, int(min(limits)) // 8 + 1)  # each pixel averages the noise of a JPEG's block away

    def are_one(*pair: int) -> bool:
        one, other = (_thumbnails(split, ids[[at]], side) for (split, ids), at in zip(parts, pair, strict=True))
        return np.abs(one.astype(int) - other).max() <= _TOLERANCE

    return [pair for pair in zip(*places, strict=True) if are_one(*pair)]


def _thumbnails(split: Split, ids: np.ndarray, side: int) -> np.ndarray:
    def of_row(row: int) -> np.ndarray:
        photo = Image.open(io.BytesIO(split.read(row, "original")))
        _, box = photo.draft(None, (8 * side, 8 * side)) or (None, None)
        return np.asarray(photo.convert("RGB").resize((side, side), Image.Resampling.BILINEAR, box)).ravel()

    with ThreadPoolExecutor() as pool:
        return np.array(list(pool.map(of_row, ids.tolist())))
