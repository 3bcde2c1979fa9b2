"""What trainers look for on a DataLoader: its dataset and its sampler."""

import warnings
from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from ..pack import Split
from .progress import Progress


class _Keys(Sequence[str]):
    """The keys of the images that are served, which leaves out lone backgrounds."""

    def __init__(self, split: Split) -> None:
        self._keys, self._rows = split.keys, range(split.num_images)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._keys[row] for row in self._rows[index]]
        return self._keys[self._rows[index]]


class DatasetView:
    def __init__(self, split: Split, classes: Sequence[str], progress: Progress) -> None:
        self.classes = list(classes)
        self.class_to_idx = {name: label for label, name in enumerate(classes)}
        self.keys: Sequence[str] = _Keys(split)
        self.set_epoch = progress.set_epoch
        self._split = split

    def __len__(self) -> int:
        return self._split.num_images

    @property
    def targets(self) -> NDArray[np.int64]:
        return np.array(self._split.index["label"][: len(self)], np.int64)

    @property
    def transform(self) -> None:
        return None

    @transform.setter
    def transform(self, _: Any) -> None:
        warnings.warn("ForAugLoader ignores dataset.transform: its recipe decides every step.", stacklevel=2)


class SamplerView:
    def __init__(self, samples: int, progress: Progress) -> None:
        self.set_epoch = progress.set_epoch
        self._samples = samples

    def __len__(self) -> int:
        """How many samples this rank gets in a whole epoch."""
        return self._samples
