"""The backgrounds that a recipe may draw."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..._support.messages import first_few
from ...errors import UsageError
from ...pack import Pack, Split
from ...recipe import Recipe
from .draws import Floats, Ints
from .selection import SCAN_ROWS, Selection

log = logging.getLogger("dali_foraug")


class BackgroundPool:
    """The backgrounds of the selected images. Thread-safe."""

    def __init__(self, selection: Selection, recipe: Recipe) -> None:
        self._strategy = recipe.background
        classes, is_kept = selection.pack.classes, selection.kept_classes()
        # Filled in place, because glibc would keep the memory of many small arrays after they were joined.
        rows = np.empty(selection.num_own_rows, np.uint32)
        labels = np.empty(len(rows), np.min_scalar_type(len(classes)))
        # Sorting by class is slow for joined packs. Draws by class need it, and a single pack's samples depend on it.
        is_grouped = self._strategy in ("same-class", "other-classes") or isinstance(selection.pack, Pack)
        counts, end = np.zeros(len(classes), np.int64), 0
        for found, found_labels, _ in _backgrounds_below(selection, recipe.max_infill, is_kept):
            counts += np.bincount(found_labels, minlength=len(classes))
            start, end = end, end + len(found)
            rows[start:end] = found
            if is_grouped:
                labels[start:end] = found_labels
        if not counts[is_kept].all():
            spare_rows, spare_labels = _least_infilled(selection, counts == 0)
            if len(spare_rows) and self._strategy != "own":
                log.warning(
                    "No background has a ratio below max_infill=%s in %s: each keeps its least infilled one.",
                    recipe.max_infill,
                    _named(classes, spare_labels),
                )
            start, end = end, end + len(spare_rows)
            rows[start:end], labels[start:end], counts[spare_labels] = spare_rows, spare_labels, 1
        rows, labels = rows[:end], labels[:end]
        if is_grouped and np.any(labels[1:] < labels[:-1]):
            rows = rows[np.argsort(labels, kind="stable")]
        self._rows, self._class_counts, self._class_starts = rows, counts, np.cumsum(counts) - counts
        if self._strategy != "all" and not counts[is_kept].all():
            wants_others = self._strategy == "other-classes"
            lacking = np.flatnonzero(_classes_with_objects(selection) & (counts == (end if wants_others else 0)))
            if len(lacking):
                log.warning(
                    "There is no background %s %s: their images are served as originals.",
                    "outside" if wants_others else "of",
                    _named(classes, lacking),
                )

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, image_rows: Ints, images: NDArray[np.void], uniform: Floats) -> tuple[Ints, NDArray[np.bool_]]:
        """Returns index rows, and whether each satisfies the recipe's `background`. If not, the row is a random one."""
        if self._strategy == "same-class":
            return self.draw_same_class(images, uniform)
        places, as_asked = (uniform * len(self)).astype(np.int64), np.ones(len(images), bool)
        if self._strategy == "other-classes":
            start, count = self._class_starts[images["label"]], self._class_counts[images["label"]]
            as_asked = count < len(self)
            among_others = (uniform * (len(self) - count)).astype(np.int64)
            places = np.where(as_asked, among_others + count * (among_others >= start), places)
        rows = self._rows[places].astype(np.int64)
        if self._strategy == "own":
            as_asked = images["background"]["size"] > 0
            rows = np.where(as_asked, image_rows, rows)
        return rows, as_asked

    def draw_same_class(self, images: NDArray[np.void], uniform: Floats) -> tuple[Ints, NDArray[np.bool_]]:
        """What `draw` gives under "same-class"."""
        class_count = self._class_counts[images["label"]]
        as_asked = class_count > 0
        start, count = self._class_starts[images["label"]] * as_asked, np.where(as_asked, class_count, len(self))
        return self._rows[start + (uniform * count).astype(np.int64)].astype(np.int64), as_asked


class PhotoPool:
    """The whole photos of `backgrounds=`, which have no class and no ratio. Thread-safe."""

    def __init__(self, selection: Selection, photos: Split, recipe: Recipe) -> None:
        if recipe.background != "all":
            raise UsageError(
                f"background={recipe.background!r} ties a background to its object, and the photos of backgrounds= "
                "belong to no class or image. Use background='all', or leave out backgrounds=."
            )
        for name in ("max_infill", "foreground_size"):
            if (value := getattr(recipe, name)) != getattr(Recipe(), name):
                log.warning("%s=%r changes nothing, since the photos of backgrounds= have no ratio.", name, value)
        self._first_row, self._rows = selection.num_own_rows, _rows_with_originals(photos)

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, image_rows: Ints, images: NDArray[np.void], uniform: Floats) -> tuple[Ints, NDArray[np.bool_]]:
        """See `BackgroundPool.draw`."""
        rows = self._rows[(uniform * len(self)).astype(np.int64)].astype(np.int64)
        return self._first_row + rows, np.ones(len(images), bool)


def pool_for(selection: Selection, recipe: Recipe) -> BackgroundPool | PhotoPool:
    return PhotoPool(selection, selection.photos, recipe) if selection.photos else BackgroundPool(selection, recipe)


def _rows_with_originals(split: Split) -> NDArray[np.uint32]:
    rows = np.arange(split.num_images, dtype=np.uint32)
    if split.counts["original"]["stored"] == split.num_images:
        return rows
    chunks = np.split(rows, range(SCAN_ROWS, len(rows), SCAN_ROWS))
    return rows[np.concatenate([split.rows(chunk)["original"]["size"] > 0 for chunk in chunks])]


def _classes_with_objects(selection: Selection) -> NDArray[np.bool_]:
    found = np.zeros(len(selection.pack.classes), bool)
    for _, rows, kept in selection.scan():
        found[rows["label"][kept & (rows["foreground"]["size"] > 0)]] = True
    return found


def _backgrounds_below(
    selection: Selection, ratio: float, classes: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.uint32], NDArray[np.float32]]]:
    """Yields, in chunks, the rows, labels and ratios of the kept backgrounds in `classes` that are below `ratio`."""
    for start, rows, kept in selection.scan():
        labels, ratios = rows["label"].copy(), rows["ratio"].copy()
        found = np.flatnonzero(kept & (rows["background"]["size"] > 0) & (ratios < np.float32(ratio)) & classes[labels])
        yield found + start, labels[found], ratios[found]


def _least_infilled(selection: Selection, classes: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.uint32]]:
    rows, labels, ratios = map(np.concatenate, zip(*_backgrounds_below(selection, np.inf, classes), strict=True))
    by_ratio = np.argsort(ratios, kind="stable")
    found, first = np.unique(labels[by_ratio], return_index=True)
    return rows[by_ratio[first]], found


def _named(classes: Sequence[str], labels: NDArray[np.integer]) -> str:
    return f"{len(labels)} class(es) ({first_few([repr(classes[label]) for label in labels])})"
