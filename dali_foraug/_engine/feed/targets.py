"""The user's own targets, which a feed serves in place of the labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...recipe import Recipe
from ..plan.draws import Ints


class Targets:
    """A row for each image that is served. It does not copy an array, which may be mapped from a large file."""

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
