"""What trainers look for on a DataLoader: its dataset and its sampler."""

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ..plan.selection import Selection

_ARGUMENTS = "recipe", "batch_size", "drop_last", "epoch_size", "device", "rank", "world_size", "num_threads", "decoder"
LOADER_REMEDIES = {
    **dict.fromkeys(("sampler", "batch_sampler", "dataset"), "Choose its images with classes=, subset= or weights=."),
    **{name: f"Build a new loader with {name}=." for name in ("training", "seed", "outputs")},
    "collate_fn": "Choose a batch's form with outputs=, and its mixing with the recipe.",
    **{
        name: f"Build a new loader with {name}=, and load this one's state_dict() into it with strict=False."
        for name in _ARGUMENTS
    },
}
_DATASET_REMEDIES = {
    "transform": "Its recipe decides every step: build it with recipe=.",
    "epoch": "Call set_epoch.",  # the authors' ForNet class takes its epoch this way
    "target_transform": "Choose its labels with classes=.",
    **dict.fromkeys(("samples", "imgs"), "Choose its images with subset=."),
}


class WarnsOnAssignment:
    """Trainers assign to a loader's attributes to change what it serves. Those in `_remedies` warn, and stay."""

    _remedies: Mapping[str, str] = {}  # set on the instance, once it is built

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._remedies:
            super().__setattr__(name, value)
        elif value is not (old := getattr(self, name, None)) and not (isinstance(value, int) and value == old):
            warnings.warn(f"ForAugLoader ignores an assignment to {name}. {self._remedies[name]}", stacklevel=2)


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


class DatasetView(WarnsOnAssignment):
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
        self._remedies = _DATASET_REMEDIES

    def __len__(self) -> int:
        return len(self._selection)

    def __getitem__(self, image_id: int) -> Any:
        if not -len(self) <= (image_id := operator.index(image_id)) < len(self):
            raise IndexError(f"there is no image {image_id}: the dataset has {len(self)}.")
        return self._sample(image_id % len(self))

    @property
    def targets(self) -> NDArray[np.int64]:
        """Each image's label, in a new array."""
        return self._selection.labels()


class SamplerView:
    """Stands in for a DistributedSampler. `set_epoch` is the loader's own."""

    def __init__(self, samples: int, set_epoch: Callable[[int], None]) -> None:
        self.set_epoch = set_epoch
        self._samples = samples

    def __len__(self) -> int:
        """How many samples this rank gets in a whole epoch."""
        return self._samples
