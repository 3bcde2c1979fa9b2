"""Per-class accuracy in a validation loop."""

import os
from collections.abc import Iterable
from pathlib import Path

import torch
import torch.distributed as dist

from .._support.spreadsheet import append_table
from ..errors import UsageError
from .effects.runs import COLUMNS
from .ranks import sum_over_ranks


class ClassAccuracy:
    """Counts top-1 hits per class on the batches' device, without synchronising with the host.

    Under torch.distributed every rank must call `compute`, `overall` and `append_to`, which sum the counts of all
    ranks. The result is exact if each image is served once, as `ForAugLoader` serves its validation split.
    """

    def __init__(self, classes: Iterable[str]) -> None:
        self.classes = [str(name) for name in classes]
        if len(set(self.classes)) != len(self.classes):
            raise UsageError("two classes have the same name. Give each its own, such as loader.dataset.classes.")
        self.reset()

    def reset(self) -> None:
        """Forgets all batches."""
        # Row 0 counts hits and row 1 images. The last column counts out-of-range labels, to avoid a sync per batch.
        self._counts = torch.zeros(2, len(self.classes) + 1, dtype=torch.int64)

    def update(self, outputs: torch.Tensor, labels: torch.Tensor) -> None:
        """Adds a batch: N×classes scores or N predicted labels, and N true labels."""
        # The best of one score would always be class 0.
        predicted = outputs.argmax(1) if outputs.ndim == 2 and outputs.shape[1] > 1 else outputs
        if labels.ndim != 1 or predicted.shape != labels.shape or labels.dtype.is_floating_point:
            raise UsageError(
                f"got outputs of shape {tuple(outputs.shape)} and {labels.dtype} labels of shape "
                f"{tuple(labels.shape)}. Give N×classes scores and N integer labels, without mixup or smoothing."
            )
        if predicted.dtype.is_floating_point:
            raise UsageError("got one score per image. Give N×classes scores, or N predicted labels as integers.")
        labels = labels.to(predicted.device, torch.int64)
        stray = len(self.classes)
        columns = torch.where((labels >= 0) & (labels < stray), labels, stray)
        with torch.inference_mode():  # counts created in inference mode cannot be updated outside it
            self._counts = self._counts.to(predicted.device)
            self._counts.index_add_(1, columns, torch.stack([(predicted == labels).long(), torch.ones_like(labels)]))

    def compute(self) -> dict[str, float]:
        """Accuracy, from 0 to 1, of each class that had an image."""
        hits, images = self._totals()
        return {name: hit / count for name, hit, count in zip(self.classes, hits, images, strict=True) if count}

    def overall(self) -> float:
        """Accuracy, from 0 to 1, over all images."""
        hits, images = self._totals()
        return sum(hits) / sum(images)

    def append_to(self, path: str | os.PathLike[str], run: str | int) -> None:
        """Adds a row per class to a CSV file for `dali-foraug class-effects`. Only rank 0 writes.

        The file's earlier rows and the run's name are checked when it is read, so that they cannot cost a training.
        """
        accuracies, path = self.compute(), Path(path)
        if dist.is_initialized() and dist.get_rank():
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            append_table(path, COLUMNS, [(str(run).strip(), *each) for each in accuracies.items()])
        except (UsageError, OSError) as error:
            raise UsageError(f"cannot add run {run!r} to {path}: {error}\nIts accuracies are {accuracies}") from error

    def _totals(self) -> tuple[list[int], list[int]]:
        (*hits, _), (*images, strays) = sum_over_ranks(self._counts).tolist()
        if strays:
            raise UsageError(
                f"{strays} labels were outside 0 to {len(self.classes) - 1}. Give ClassAccuracy the loader's classes."
            )
        if not any(images):
            raise UsageError("no images were counted. Call update(outputs, labels) for each validation batch first.")
        return hits, images
