"""Turns COCO's segmentations into a mask.

pycocotools only rasterises the polygons. It allocates whatever sizes it is given, and leaves a mask uninitialised where
the run lengths end early. So the run-length encoding (RLE) is checked and decoded here.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dali_foraug.errors import require

_LONGEST_OUTLINES = 4_000_000  # total pixels of outline per photo; rasterising takes about 100 bytes a pixel
_MOST_RUN_BITS = 35


def has_outline(segmentation: Any) -> bool:
    """Whether the segmentation is RLE or has a polygon of three or more corners. Raises as `united_mask` does."""
    return bool(segmentation and (isinstance(segmentation, dict) or _polygons(segmentation)))


def united_mask(segmentations: Iterable[Any], height: int, width: int) -> np.ndarray:
    """Returns the segmentations' union. A damaged one raises ValueError, TypeError, KeyError or OverflowError."""
    steps = np.zeros(height * width + 1, np.int32)  # changes in the number of objects over a pixel, column-major
    for runs in _runs(segmentations, height, width):
        if min(runs, default=0) < 0 or sum(runs) != height * width:
            raise ValueError("its runs do not add up to the photo")
        ends = np.cumsum(runs, dtype=np.int64)[: len(runs) // 2 * 2]  # runs alternate, background first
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
    """Returns the N×2 corners of each polygon that has at least three."""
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
    """Decodes COCO's RLE text. A character holds five bits of a signed number, lowest first, and a continue bit."""
    runs: list[int] = []
    number = bits = 0
    for character in text:
        code = ord(character) - ord("0")
        number, bits = number | (code & 31) << bits, bits + 5
        if not 0 <= code < 64 or bits > _MOST_RUN_BITS:
            raise ValueError("its runs are not in COCO's encoding")
        if not code & 32:
            number -= (code & 16) << bits - 4
            runs.append(number + runs[-2] if len(runs) > 2 else number)  # later runs are stored as differences
            number = bits = 0
    return runs
