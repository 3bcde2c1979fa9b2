"""What trainers look for on a DataLoader: its dataset and its sampler. Like the loader, they are read-only."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .._engine.plan.selection import Selection

_REMEDIES = {
    "epoch": "Call set_epoch.",
    "recipe": "Call the loader's set_recipe.",
    "views": "Call the loader's set_recipe.",
    "targets": "Build a new loader with targets=.",
}
_USUAL_REMEDY = (
    "Call set_recipe, or build a new loader with other arguments, such as transform=, subset= or epochs=. "
    "Start the name of a note of your own with an underscore."
)


class ReadOnly:
    """Rejects assignments after construction: one that would change a DataLoader's batches would do nothing here.

    Private names stay writable, and so do names that a class body defines, such as a subclass's own attributes.
    """

    _is_built = False

    def __setattr__(self, name: str, value: Any) -> None:
        is_free = name.startswith("_") or (hasattr(type(self), name) and name not in _REMEDIES)
        if self._is_built and not is_free:
            remedy = _REMEDIES.get(name, _USUAL_REMEDY)
            raise AttributeError(f"cannot assign to {name}: a ForAugLoader's settings are read-only. {remedy}")
        super().__setattr__(name, value)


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


class DatasetStandIn(ReadOnly):
    """The images that a loader serves, numbered as its output "image_ids" numbers them.

    `dataset[i]` is image i's first sample in the loader's current epoch, unmixed. An epoch with `weights` draws other
    samples. Indexing is thread-safe and does not advance the loader. `set_epoch` sets the loader's epoch.
    """

    def __init__(self, selection: Selection, sample: Callable[[int], Any], set_epoch: Callable[[int], None]) -> None:
        self.classes = list(selection.classes)
        self.class_to_idx = dict(selection.class_to_label)
        self.transform = self.target_transform = None
        self.keys: Sequence[str] = _Keys(selection)
        self.set_epoch = set_epoch
        self._selection, self._sample = selection, sample
        self._targets: NDArray[np.int64] | None = None
        self._is_built = True

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, image_id: int) -> Any:
        if not -len(self) <= (image_id := operator.index(image_id)) < len(self):
            raise IndexError(f"there is no image {image_id}: the dataset has {len(self)}.")
        return self._sample(image_id % len(self))

    @property
    def targets(self) -> NDArray[np.int64]:
        """Each image's label, in one read-only array that is made on first use."""
        if self._targets is None:
            self._targets = self._selection.labels()
            self._targets.flags.writeable = False
        return self._targets


class SamplerStandIn(ReadOnly):
    """Stands in for a DistributedSampler. `set_epoch` sets the loader's epoch."""

    def __init__(self, samples: int, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch
        self._samples = samples
        self._is_built = True

    def __len__(self) -> int:
        """How many samples this rank gets in a whole epoch."""
        return self._samples
