"""Finds the photos of a pack that were packed from the same bytes."""

import hashlib
import io
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.pool import ThreadPool

import numpy as np
from PIL import Image
from scipy.spatial import KDTree
from tqdm import tqdm

from ...pack import Split
from ...pack.format import jpeg_sizes

_THUMBNAIL_SIDE, _THUMBNAIL_TOLERANCE = 8, 16  # in pixels and in levels
_MOST_NOISE = 1.6  # as a multiple of one encoding's. The larger photo may have been encoded anew too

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
    for part, place, twin in _shrunk_copies(train, scored):
        numbers[numbers == by_part[1 + part][place]] = numbers[twin]
    return by_part


def _sizes(part: Rows) -> np.ndarray:
    split, ids = part
    places = split.index["original"][ids]
    return (
        jpeg_sizes(split.index, "original")[ids].astype(np.int64) << 32
        | places["height"].astype(np.int64) << 16
        | places["width"]
    )


def _shrunk_copies(train: Rows, scored: Sequence[Rows]) -> Iterator[tuple[int, int, int]]:
    """`pack` shrinks a large photo in train and not in val, so only their pixels show that two are one.

    Yields each such photo's part of `scored`, its place there, and its place in `train`.
    """
    parts = [train, *scored]
    sides = [np.maximum(*(split.index["original"][side][ids] for side in ("height", "width"))) for split, ids in parts]
    shrunk = [
        own.max(initial=0) for own, (split, _) in zip(sides, parts, strict=True) if split.counts["original"]["resized"]
    ]
    in_train, *in_scored = (np.flatnonzero(own >= min(shrunk, default=np.inf)) for own in sides)
    if not len(in_train) or not any(map(len, in_scored)):
        return
    tree = KDTree(_thumbnails(train[0], train[1][in_train]))
    for part, ((split, ids), large) in enumerate(zip(scored, in_scored, strict=True)):
        distances, nearest = tree.query(
            _thumbnails(split, ids[large]), p=np.inf, distance_upper_bound=_THUMBNAIL_TOLERANCE
        )
        is_near = np.isfinite(distances)
        for place, twin in zip(large[is_near], in_train[nearest[is_near]], strict=True):
            if _are_one(open_original(split, ids[place]), open_original(train[0], train[1][twin])):
                yield part, place, twin


def open_original(split: Split, row: int) -> Image.Image:
    return Image.open(io.BytesIO(split.read(int(row), "original")))


def _thumbnails(split: Split, ids: np.ndarray) -> np.ndarray:
    thumbnails = np.empty((len(ids), 3 * _THUMBNAIL_SIDE**2), np.uint8)

    def draw(place: int) -> None:
        photo = open_original(split, ids[place])
        _, box = photo.draft(None, (8 * _THUMBNAIL_SIDE,) * 2) or (None, None)
        thumbnail = photo.convert("RGB").resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR, box)
        thumbnails[place] = np.asarray(thumbnail).ravel()

    with ThreadPool() as pool:
        drawn = pool.imap_unordered(draw, range(len(ids)))
        deque(tqdm(drawn, f"looking for copies in {split.name}", len(ids), leave=False, delay=2, disable=None), 0)
    return thumbnails


def _are_one(*photos: Image.Image) -> bool:
    """Whether shrinking and encoding explain all that differs. Two shots from a fixed camera differ by more."""
    small, large = sorted((photo.convert("RGB") for photo in photos), key=lambda photo: photo.width)
    shrunk = large.resize(small.size, Image.Resampling.BICUBIC)
    shrunk.save(encoded := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    found, expected = (np.abs(np.asarray(each, np.int16) - np.asarray(shrunk)) for each in (small, Image.open(encoded)))
    return found.mean() <= _MOST_NOISE * expected.mean() and found.max() <= 2 * _MOST_NOISE * expected.max()
