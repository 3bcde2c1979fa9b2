"""What trainers look for on a DataLoader: its dataset and its sampler."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ..plan.selection import Selection
from .assignments import DATASET_REMEDIES, SAMPLER_REMEDIES, WarnsOnAssignment

_CHECKED_TARGETS = 1024


class _Keys(Sequence[str]):
    """The "class/stem" of each image that is served, read on demand."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def __len__(self) -> int:
        return len(self._selection)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        chosen = range(len(self))[index]
        return (
            list(self._selection.keys_of(chosen))
            if isinstance(chosen, range)
            else next(self._selection.keys_of([chosen]))
        )

    def __iter__(self) -> Iterator[str]:
        return self._selection.keys_of(range(len(self)))


class DatasetStandIn(WarnsOnAssignment):
    """The images that a loader serves, numbered as its output "image_ids" numbers them.

    `dataset[i]` is image i's first sample in the loader's current epoch, unmixed. An epoch with `weights` draws other
    samples. Reading moves no position, and any thread may do it. `set_epoch` is the loader's own.
    """

    transform = target_transform = None

    def __init__(self, selection: Selection, sample: Callable[[int], Any], set_epoch: Callable[[int], None]) -> None:
        self.classes = list(selection.classes)
        self.class_to_idx = dict(selection.class_to_label)
        self.keys: Sequence[str] = _Keys(selection)
        self.set_epoch = set_epoch
        self._selection, self._sample = selection, sample
        self._targets: NDArray[np.int64] | None = None
        self._fresh_spots = b""
        self._remedies, self._fixed = DATASET_REMEDIES, ("transform", "target_transform")

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, image_id: int) -> Any:
        if not -len(self) <= (image_id := operator.index(image_id)) < len(self):
            raise IndexError(f"there is no image {image_id}: the dataset has {len(self)}.")
        return self._sample(image_id % len(self))

    @property
    def targets(self) -> NDArray[np.int64]:
        """Each image's label. The caller may change the array, which reaches no batch.

        `targets[i]` in a loop must not copy every label, so the array is kept. It is made anew once a spot check finds
        it changed, as by a shuffle.
        """
        if self._targets is None or _spots(self._targets) != self._fresh_spots:
            self._targets = self._selection.labels()
            self._fresh_spots = _spots(self._targets)
        return self._targets


def _spots(targets: NDArray[np.int64]) -> bytes:
    return targets[:: len(targets) // _CHECKED_TARGETS + 1].tobytes()


class SamplerStandIn(WarnsOnAssignment):
    """Stands in for a DistributedSampler. `set_epoch` is the loader's own."""

    def __init__(self, samples: int, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch
        self._samples = samples
        self._remedies = SAMPLER_REMEDIES

    def __len__(self) -> int:
        """How many samples this rank gets in a whole epoch."""
        return self._samples
