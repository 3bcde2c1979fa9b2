"""The backgrounds that a recipe may draw."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..recipe import Recipe
from .draws import Floats, Ints

log = logging.getLogger("dali_foraug")

_SCAN_ROWS = 1 << 16  # at a time, so that scanning a huge index takes little memory


class BackgroundPool:
    def __init__(self, index: NDArray[np.void], classes: Sequence[str], recipe: Recipe) -> None:
        self._strategy = recipe.background
        rows, labels = _backgrounds_below(index, recipe.max_infill, np.ones(len(classes), bool))
        counts = np.bincount(labels, minlength=len(classes))
        if not counts.all():
            spare_rows, spare_labels = _least_infilled(index, counts == 0)
            if len(spare_rows) and self._strategy != "own":
                log.warning(
                    "No background has a ratio below max_infill=%s in %s: each keeps its least infilled one.",
                    recipe.max_infill,
                    _named(classes, spare_labels),
                )
            rows, labels = np.concatenate([rows, spare_rows]), np.concatenate([labels, spare_labels])
            counts[spare_labels] = 1
        if np.any(labels[1:] < labels[:-1]):
            rows = rows[np.argsort(labels, kind="stable")]
        self._rows, self._class_counts, self._class_starts = rows, counts, np.cumsum(counts) - counts
        if self._strategy == "same-class" and not counts.all():
            log.warning(
                "There is no background of %s: their images are served as originals, or else on any background.",
                _named(classes, np.flatnonzero(counts == 0)),
            )

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, image_ids: Ints, images: NDArray[np.void], uniform: Floats) -> tuple[Ints, NDArray[np.bool_]]:
        """Index rows, and whether each is what the strategy asks for. Where it is not, it is any background."""
        start, count, suits = np.array(0), np.array(len(self)), np.ones(len(images), bool)
        if self._strategy == "same-class":
            class_count = self._class_counts[images["label"]]
            suits = class_count > 0
            start, count = self._class_starts[images["label"]] * suits, np.where(suits, class_count, count)
        rows = self._rows[start + (uniform * count).astype(np.int64)].astype(np.int64)
        if self._strategy == "own":
            suits = images["background"]["size"] > 0
            rows = np.where(suits, image_ids, rows)
        return rows, suits


def _backgrounds_below(
    index: NDArray[np.void], ratio: float, classes: NDArray[np.bool_]
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    rows, labels = [], []
    for start in range(0, len(index), _SCAN_ROWS):
        part = index[start : start + _SCAN_ROWS]
        label = part["label"].copy()
        kept = np.flatnonzero((part["background"]["size"] > 0) & (part["ratio"] < np.float32(ratio)) & classes[label])
        rows.append((kept + start).astype(np.uint32))
        labels.append(label[kept])
    return np.concatenate(rows), np.concatenate(labels)


def _least_infilled(
    index: NDArray[np.void], classes: NDArray[np.bool_]
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    rows, labels = _backgrounds_below(index, np.inf, classes)
    by_ratio = np.argsort(index["ratio"][rows], kind="stable")
    found, first = np.unique(labels[by_ratio], return_index=True)
    return rows[by_ratio[first]], found


def _named(classes: Sequence[str], labels: NDArray[np.integer]) -> str:
    shown = ", ".join(repr(classes[label]) for label in labels[:5])
    return f"{len(labels)} class(es) ({shown}{', ...' if len(labels) > 5 else ''})"
