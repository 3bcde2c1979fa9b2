"""The outputs that a batch can hold, for the loader and for `fn.reader`."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...recipe import Recipe
from ..plan.draws import Ints

OUTPUTS = ("images", "labels", "masks", "image_ids", "background_labels", "boxes")
PLANNED = ("labels", "image_ids", "background_labels")  # these are fields of Step, and the kernels make the others


def are_outputs(names: object) -> bool:
    return isinstance(names, tuple | list) and bool(names) and all(name in OUTPUTS for name in names)


def check_outputs_fit(names: Collection[str], *, backgrounds: object, targets: object) -> None:
    if backgrounds is not None and "background_labels" in names:
        raise UsageError(
            "outputs has 'background_labels', and the photos of backgrounds= have no class. Leave out one or the other."
        )
    if targets is not None and "labels" not in names:
        raise UsageError("targets are served as 'labels', and outputs has none. Add 'labels', or leave targets out.")


class Targets:
    """The user's targets, a row for each image served. An array is not copied, since it may be memory-mapped."""

    def __init__(self, targets: Any, images: int) -> None:
        wanted = f"Give an array of numbers with a row for each of the {images} images that are served."
        try:
            self._rows = np.asarray(targets.detach().cpu() if hasattr(targets, "detach") else targets)
        except (TypeError, ValueError) as error:
            raise UsageError(f"targets is no NumPy array ({error}). {wanted}") from None
        if self._rows.dtype.kind not in "biuf" or self._rows.shape[:1] != (images,):
            raise UsageError(f"targets has the shape {self._rows.shape} and the type {self._rows.dtype}. {wanted}")
        self.dtype = np.dtype(np.int64 if self._rows.dtype.kind in "iu" else np.float32)

    def check_fits(self, recipe: Recipe) -> None:
        if recipe.label_smoothing:
            raise UsageError("label_smoothing does not apply to targets. Smooth them yourself, and set it to 0.")
        if recipe.mixes and self.dtype == np.int64:
            raise UsageError(
                "mixup and cutmix average targets, and integers may be class numbers. "
                "Give targets as floats, with class numbers made one-hot."
            )

    def of(self, image_ids: Ints) -> NDArray[Any]:
        return np.asarray(self._rows[image_ids], self.dtype)
