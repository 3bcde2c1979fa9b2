"""What a batch can hold, for the loader and for `fn.reader`."""

from collections.abc import Collection
from typing import Any

from ...errors import UsageError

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


def find_boxes(masks: Any, boxes: Any) -> None:
    """Fills N×4 `boxes` with the left, top, right and bottom of what shows in N×H×W `masks`, or with zeros.

    The arrays may be NumPy's, CuPy's or torch's, so it keeps to what all three can do.
    """
    shows = masks != 0
    for side, across in enumerate((1, 2)):
        lines_so_far = shows.any(across).cumsum(1)
        is_there = lines_so_far[:, -1] > 0
        boxes[:, side] = (lines_so_far == 0).sum(1) * is_there
        boxes[:, side + 2] = ((lines_so_far < lines_so_far[:, -1:]).sum(1) + 1) * is_there
