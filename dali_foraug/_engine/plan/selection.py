"""The images of a split that a loader serves: its `classes`, `subset` and `weights`."""

import hashlib
import json
import reprlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._support.spelling import pack_spellings
from ...errors import UsageError
from ...pack import Pack, Split
from ...pack.joined import JoinedPack, packs_in
from ...pack.joined_split import JoinedSplit, Member
from .draws import Floats, Ints

Classes = Iterable[str | Sequence[str]]
Subset = ArrayLike | Set[int]
Weights = ArrayLike | Literal["balanced"]

SCAN_ROWS = 1 << 13  # a chunk of the index that stays in the processor's cache


class Selection:
    """The kept images of a split, their labels, and how often each is drawn.

    `classes`, `subset` and `weights` apply in that order, each to the images that the previous one kept. The kept
    images are numbered from 0. These numbers are the image ids, which `rows_of` turns into rows of the split's index.
    A selection is immutable, and so thread-safe.
    """

    def __init__(
        self,
        pack: Pack | JoinedPack,
        split: str,
        *,
        classes: Classes | None = None,
        subset: Subset | None = None,
        weights: Weights | None = None,
    ) -> None:
        self.pack, self.split = pack, pack.split(split)
        # The split of `backgrounds=`. Its rows come last in the joined split, and are never filtered.
        self.photos = self.split.photos if isinstance(self.split, JoinedSplit) else None
        self.num_own_rows = len(self.split.keys) - (len(self.photos.keys) if self.photos else 0)
        unchanged = [(name,) for name in pack.classes]
        groups = unchanged if classes is None else _class_groups(classes, pack)
        self.classes = ["+".join(group) for group in groups]
        self.class_to_label = {name: label for label, group in enumerate(groups) for name in group}
        # For each of the pack's labels: the label that is served, or -1 for a class that is left out.
        self.served_labels = np.array([self.class_to_label.get(name, -1) for name in pack.classes], np.int64)
        # A saved state records these fingerprints. None marks an argument that has no effect.
        self.fingerprints: dict[str, str | None] = dict.fromkeys(("classes", "subset", "weights"))
        self.fingerprints["backgrounds"] = next((each.fingerprint for each in packs_in(pack)["backgrounds"]), None)
        if groups != unchanged:
            self.fingerprints["classes"] = _fingerprint(f"{len(groups)} classes", json.dumps(groups).encode())

        self._rows: NDArray[np.uint32] | None = None  # None while every image is kept, in the pack's order
        self._is_subset = subset is not None
        if self.served_labels.min() < 0:
            self._rows = np.flatnonzero((self.served_labels >= 0)[self._pack_labels]).astype(np.uint32)
            if not len(self):
                raise UsageError(f"split {split!r} of {pack.path} has no image of these classes. Give other classes.")
        if subset is not None:
            ids = _image_ids(subset, len(self))
            self._rows = ids if self._rows is None else self._rows[ids]
            self.fingerprints["subset"] = _fingerprint(f"{len(ids)} images", ids.data)

        self._weight_sums: Floats | None = None
        if isinstance(weights, str) and weights == "balanced":
            labels = self.labels()
            self._weight_sums = _weight_sums((1 / np.bincount(labels).clip(1)).take(labels), len(self))
            self.fingerprints["weights"] = weights
        elif weights is not None:
            self._weight_sums = _weight_sums(weights, len(self))
            self.fingerprints["weights"] = _fingerprint(f"{len(self)} weights", self._weight_sums.data)

    def __len__(self) -> int:
        return self.split.num_images if self._rows is None else len(self._rows)

    @property
    def is_weighted(self) -> bool:
        return self._weight_sums is not None

    def rows_of(self, image_ids: Ints) -> Ints:
        return image_ids if self._rows is None else self._rows[image_ids].astype(np.int64)

    def keys_of(self, image_ids: Sequence[int]) -> Iterator[str]:
        return self.split.keys.of_rows(self.rows_of(np.array(image_ids, np.int64)))

    def labels(self) -> Ints:
        """The served label of each kept image, in a new array."""
        return self.served_labels[self._pack_labels if self._rows is None else self._pack_labels[self._rows]]

    def draw_weighted(self, uniform: Floats) -> Ints:
        """An image id for each number in [0, 1), in proportion to the weights."""
        assert self._weight_sums is not None
        return self._weight_sums.searchsorted(uniform, side="right")

    def kept_classes(self) -> NDArray[np.bool_]:
        """For each of the pack's labels, whether the selection may keep anything of that class."""
        if not self._is_subset:
            return self.served_labels >= 0
        labels, sizes = self._label_runs
        is_run_kept = [images.any() for images in np.split(self._is_row_kept, sizes.cumsum())[:-1]]
        return np.bincount(labels[is_run_kept], minlength=len(self.pack.classes)) > 0

    def scan(self) -> Iterator[tuple[int, NDArray[np.void], NDArray[np.bool_]]]:
        """The index in chunks: the number of a chunk's first row, its rows, and which of them are kept.

        A background with no image of its own is kept if its class is. A subset drops it, since it has no image id.
        """
        for start in range(0, len(self._is_row_kept), SCAN_ROWS):
            kept = self._is_row_kept[start : start + SCAN_ROWS]
            if kept.any():
                rows = self.split.rows(np.arange(start, start + len(kept)))
                if start + len(rows) > self.split.num_images:
                    kept = kept & (self.served_labels[rows["label"]] >= 0)
                yield start, rows, kept

    @cached_property
    def _is_row_kept(self) -> NDArray[np.bool_]:
        if self._rows is None:
            return np.broadcast_to(True, self.num_own_rows)
        kept = np.zeros(self.num_own_rows, bool)
        kept[self._rows], kept[self.split.num_images :] = True, not self._is_subset
        return kept

    @property
    def _pack_labels(self) -> NDArray[np.unsignedinteger]:
        """The pack's label for every image of the split, kept or not."""
        labels, sizes = self._label_runs
        return labels.astype(np.min_scalar_type(len(self.pack.classes))).repeat(sizes)

    @cached_property
    def _label_runs(self) -> tuple[NDArray[np.uint32], Ints]:
        """The label and length of each run of images with one label. There is a run for each class of each pack."""
        members: Sequence[Member] = [Member(self.split, np.arange(len(self.pack.classes), dtype=np.uint32))]
        if isinstance(self.split, JoinedSplit):
            members = self.split.members
        sizes = [_class_sizes(split, len(labels)) for split, labels in members]
        return np.concatenate([labels for _, labels in members]), np.concatenate(sizes)


def _class_sizes(split: Split, classes: int) -> Ints:
    # The images are in order of label, so bisection finds where each class ends without reading them all.
    low, high = np.zeros(classes, np.int64), np.full(classes, split.num_images, np.int64)
    while len(searching := np.flatnonzero(low < high)):
        middle = (low[searching] + high[searching]) // 2
        is_past = split.rows(middle)["label"] > searching
        high[searching[is_past]], low[searching[~is_past]] = middle[is_past], middle[~is_past] + 1
    return np.diff(low, prepend=0)


def _fingerprint(description: str, content: bytes | memoryview) -> str:
    return f"{description}, hash {hashlib.sha256(content).hexdigest()[:12]}"


def _class_groups(classes: Any, pack: Pack | JoinedPack) -> list[tuple[str, ...]]:
    """For each served label, the names of the classes that share it."""
    # A set has no order to give the labels, and a mapping's own labels would be lost.
    is_ordered = isinstance(classes, Iterable) and not isinstance(classes, str | set | frozenset | dict)
    groups = [tuple(each) if isinstance(each, tuple | list) else (each,) for each in classes] if is_ordered else []
    names = [name for group in groups for name in group]
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"classes={reprlib.repr(classes)} is not valid: give a list of class names in the order of their labels, "
            f"such as {pack.classes[:2]}."
        )
    known, own = set(pack.classes), pack_spellings(names, pack.classes)
    for name, count in Counter(map(own.get, names)).items():
        if name not in known:
            raise UsageError(
                f"classes names {name!r}, which is no class of {pack.path}. "
                f"Use its class names, such as {pack.classes[0]!r}."
            )
        if count > 1:
            raise UsageError(f"classes names {name!r} {count} times. Give each class once.")
    return [tuple(own[name] for name in group) for group in groups]


def _vector(name: str, value: Any, kinds: str, wanted: str) -> NDArray[Any]:
    """Converts an argument to a non-empty 1-D array. `kinds` lists the allowed NumPy dtype kinds."""
    if hasattr(value, "dataset"):  # such as torch's Subset, whose every image NumPy would render
        raise UsageError(f"{name} is a {type(value).__name__}: give {wanted}. A Subset's ids are its `indices`.")
    try:
        if isinstance(value, range):  # np.asarray would iterate over a range in Python
            value = np.arange(value.start, value.stop, value.step)
        vector = np.asarray(sorted(value) if isinstance(value, Set) else value)
    except (TypeError, ValueError, RuntimeError) as error:  # ragged, or a tensor that is not on the CPU
        raise UsageError(f"{name} is not valid ({error}): give {wanted}.") from None
    if vector.ndim != 1 or not len(vector) or vector.dtype.kind not in kinds:
        raise UsageError(f"{name}={reprlib.repr(value)} is not valid: give {wanted}.")
    return vector


def _image_ids(subset: Any, images: int) -> NDArray[np.uint32]:
    wanted = f"one or more image ids from 0 to {images - 1}, or a boolean for each of the {images} images"
    ids = _vector("subset", subset, "iub", wanted)
    if ids.dtype == bool:
        if len(ids) != images or not ids.any():
            raise UsageError(f"subset has {len(ids)} booleans, {ids.sum()} of them true: give {wanted}.")
        return np.flatnonzero(ids).astype(np.uint32)
    for extreme in ids.min(), ids.max():
        if not 0 <= extreme < images:
            raise UsageError(f"subset has the id {extreme}: give {wanted}.")
    seen = np.zeros(images, bool)
    seen[ids] = True
    if np.count_nonzero(seen) < len(ids):
        raise UsageError(
            f"subset has the id {np.bincount(ids.astype(np.int64)).argmax()} more than once. "
            "Give each id once, and use weights to draw an image more often."
        )
    return ids.astype(np.uint32)


def _weight_sums(weights: Any, images: int) -> Floats:
    """Running sums, scaled to end at 1."""
    wanted = f"'balanced', or a number of at least 0 for each of the {images} images that are kept"
    values = _vector("weights", weights, "fiub", wanted)
    if len(values) != images:
        raise UsageError(f"weights has {len(values)} numbers: give {wanted}.")
    sums = values.cumsum(dtype=np.float64)
    if values.min() < 0 or not 0 < sums[-1] < np.inf:
        raise UsageError(f"weights go from {values.min()} to {values.max()}: give {wanted}, finite and not all 0.")
    sums /= sums[-1]
    return sums
