"""Reads labelme's JSON files, and paints their shapes as labelme's own exports do."""

import base64
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dali_foraug._packing import BadImage, opened, read_file
from dali_foraug._support.messages import first_line

from .listings import ListedObject, Listing, bounds, centred_box
from .outlines import united_mask

_ERASERS = ("_background_", "__ignore__")  # labelme's labels for holes, and for what belongs to no class
_KEY_POINTS = ("point", "points")
_POLYGONS = ("polygon", "oriented_rectangle", "rotation")  # the last is X-AnyLabeling's
_CIRCLE_CORNERS = 90


class Shape(NamedTuple):
    corners: Sequence[float]
    bitmap: str | None = None  # a PNG in base64, which begins at the first corner
    erased_by: Sequence["Shape"] = ()


def read_labelme(path: Path) -> Listing:
    """Raises BadImage if the file is not labelme's."""
    try:
        record = json.loads(read_file(path))
        objects: list[ListedObject] = []
        erasers: tuple[Shape, ...] = ()
        for drawn in reversed(record["shapes"]):  # an eraser acts on what was drawn before it
            label, kind = str(drawn["label"]), drawn.get("shape_type") or "polygon"
            if kind in _KEY_POINTS:
                continue
            box, shape = _geometry(kind, drawn)
            if label not in _ERASERS:
                outline = shape._replace(erased_by=erasers) if shape else None
                objects.append(ListedObject(label, bool(label), box, outline))
            elif shape or kind == "rectangle":
                left, top, right, bottom = box
                erasers += (shape or Shape((left, top, right, top, right, bottom, left, bottom)),)
        size = (int(record["imageWidth"]), int(record["imageHeight"])) if record.get("imageWidth") else None
    except (BadImage, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise BadImage(f"its annotation {path} is not a labelme file ({cause})") from None
    return Listing(size, objects[::-1], is_upright=True)


def _geometry(kind: str, drawn: Any) -> tuple[Sequence[float], Shape | None]:
    """The box, and the outline. Rectangles and lines have none."""
    corners = [float(number) for x, y in drawn["points"] for number in (x, y)]
    if kind == "circle":
        x, y, *on_rim = corners
        radius, angles = math.dist((x, y), on_rim), np.linspace(0, math.tau, _CIRCLE_CORNERS, endpoint=False)
        rim = np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])
        return centred_box(x, y, 2 * radius, 2 * radius), Shape(rim.ravel().tolist())
    if kind == "mask":
        return bounds(corners), Shape(corners, str(drawn["mask"]))
    return bounds(corners), Shape(corners) if kind in _POLYGONS else None


def painted_mask(shapes: Iterable[Shape], height: int, width: int) -> np.ndarray:
    """The union of the shapes, which come in the order of their drawing. Raises as `united_mask` does."""
    mask, erased = np.zeros((height, width), bool), np.zeros((height, width), bool)
    applied = 0
    for shape in reversed(list(shapes)):
        for eraser in shape.erased_by[applied:]:
            erased |= _pixels(eraser, height, width)
        applied = len(shape.erased_by)
        mask |= _pixels(shape, height, width) & ~erased
    return mask


def _pixels(shape: Shape, height: int, width: int) -> np.ndarray:
    if shape.bitmap is None:
        return united_mask([list(shape.corners)], height, width)
    try:
        with opened(base64.b64decode(shape.bitmap)) as bitmap:
            left, top = map(int, shape.corners[:2])
            return np.asarray(bitmap.convert("L").crop((-left, -top, width - left, height - top))) > 0
    except BadImage as error:
        raise ValueError(f"a shape's mask cannot be used: {error}") from None
