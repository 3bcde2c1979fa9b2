"""Turns COCO's segmentations into a mask.

pycocotools only traces the polygons. It allocates by whatever sizes it is given, and where runs end early it leaves
the rest of a mask as the memory happened to be. So runs are checked and drawn here.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dali_foraug.errors import require

_LONGEST_OUTLINES = 4_000_000  # pixels in one photo. Tracing takes about 100 bytes for each.
_MOST_RUN_BITS = 35


def has_outline(segmentation: Any) -> bool:
    """Whether it has runs, or a polygon of three corners. It raises as `united_mask` does."""
    return bool(segmentation and (isinstance(segmentation, dict) or _polygons(segmentation)))


def united_mask(segmentations: Iterable[Any], height: int, width: int) -> np.ndarray:
    """For a damaged segmentation it raises ValueError, TypeError, KeyError or OverflowError."""
    steps = np.zeros(height * width + 1, np.int32)  # in how many objects cover a pixel, column by column
    for runs in _runs(segmentations, height, width):
        if min(runs, default=0) < 0 or sum(runs) != height * width:
            raise ValueError("its runs do not add up to the photo")
        ends = np.cumsum(runs, dtype=np.int64)[: len(runs) // 2 * 2]  # runs alternate, from the background on
        np.add.at(steps, ends[::2], np.int32(1))
        np.add.at(steps, ends[1::2], np.int32(-1))
    return (np.cumsum(steps, out=steps)[:-1] > 0).reshape(width, height).T


def _runs(segmentations: Iterable[Any], height: int, width: int) -> Iterator[list[int]]:
    length = 0.0
    for segmentation in segmentations:
        if isinstance(segmentation, dict):
            if segmentation["size"] != [height, width]:
                raise ValueError(f"its size is not {[height, width]}")
            counts = segmentation["counts"]
            yield _unpacked(counts) if isinstance(counts, str) else counts
            continue
        for corners in _polygons(segmentation):
            if not (np.abs(corners) <= 10 * max(height, width)).all():
                raise ValueError("a corner lies far outside the photo")
            length += np.abs(corners - np.roll(corners, 1, axis=0)).max(axis=1).sum()
            if length > _LONGEST_OUTLINES:
                raise ValueError(f"its polygons' outlines are past the limit of {_LONGEST_OUTLINES:,} pixels")
            (traced,) = require("pycocotools.mask", "segment").frPyObjects([corners.ravel().tolist()], height, width)
            yield _unpacked(traced["counts"].decode())


def _polygons(segmentation: Any) -> list[np.ndarray]:
    """The N×2 corners of each that has an area."""
    wrong = ValueError("a polygon must be a list of numbers, [x1, y1, x2, y2, ...]")
    if not isinstance(segmentation, list):
        raise wrong
    if not any(isinstance(each, list) for each in segmentation):  # one polygon, without the list around it
        segmentation = [segmentation]
    for polygon in segmentation:
        if not isinstance(polygon, list) or len(polygon) % 2 or not {int, float} >= set(map(type, polygon)):
            raise wrong
    polygons = [np.array(polygon, float).reshape(-1, 2) for polygon in segmentation if len(polygon) >= 6]
    if not polygons and len(segmentation) > 2:  # a list of corners, [[x1, y1], [x2, y2], ...]
        raise wrong
    return polygons


def _unpacked(text: str) -> list[int]:
    """Each character holds five bits of a signed number, lowest first, and a sixth that says whether more follow."""
    runs: list[int] = []
    number = bits = 0
    for character in text:
        code = ord(character) - ord("0")
        number, bits = number | (code & 31) << bits, bits + 5
        if not 0 <= code < 64 or bits > _MOST_RUN_BITS:
            raise ValueError("its runs are not in COCO's encoding")
        if not code & 32:
            number -= (code & 16) << bits - 4
            runs.append(number + runs[-2] if len(runs) > 2 else number)  # later ones are stored as differences
            number = bits = 0
    return runs
