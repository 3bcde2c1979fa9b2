"""Operations on H×W boolean masks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from dali_foraug._packing import BadImage
from dali_foraug.errors import require

cv2 = require("cv2", "segment")

_SAME_OBJECT_IOU = 0.9
_MOST_BORDER_PIXELS = 300_000  # exceeds a whole photo at the default size; matting takes memory per pixel


class Trimap(NamedTuple):
    mask: np.ndarray  # the object with its border
    border: np.ndarray  # the part of the mask where the object and its background mix


def make_trimap(inside: np.ndarray, border: np.ndarray, size: tuple[int, int]) -> Trimap:
    """Resizes to `size`, and drops borders that touch no object, since VOC draws them round other classes too."""
    mask, inside = resize(inside | border, size), resize(inside, size)
    pieces = cv2.connectedComponents(mask.astype(np.uint8))[1]
    mask = np.isin(pieces, np.unique(pieces[inside]))
    if np.count_nonzero(border := mask & ~inside) > _MOST_BORDER_PIXELS:
        raise BadImage(
            f"its border is past the limit of {_MOST_BORDER_PIXELS:,} pixels. Narrow it, or give a new folder and a "
            "lower --max-side"
        )
    return Trimap(mask, border)


def largest_outline(mask: np.ndarray) -> np.ndarray:
    """The largest outer contour, filled: no specks and no holes."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.drawContours(filled, [max(contours, key=cv2.contourArea)], -1, 1, cv2.FILLED)
    return filled.astype(bool)


def merge_alike(masks: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Drops empty masks, and merges masks that overlap almost completely."""
    merged: list[np.ndarray] = []
    for mask in filter(np.any, masks):
        for place, other in enumerate(merged):
            if np.count_nonzero(mask & other) / np.count_nonzero(mask | other) >= _SAME_OBJECT_IOU:
                merged[place] = mask | other
                break
        else:
            merged.append(mask)
    return merged


def rating_of(union: np.ndarray, masks: np.ndarray, ratings: Sequence[float]) -> float | None:
    """The rating of the largest of the masks that `union` holds, or None if there are no ratings."""
    held = [(mask.sum(), rating) for mask, rating in zip(masks, ratings, strict=False) if union[mask].all()]
    return max(held)[1] if held else None


def grow(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= pixels


def edge_share(mask: np.ndarray) -> float:
    """The fraction of the image's outermost pixels that the mask covers."""
    return float(outermost(mask).mean())


def outermost(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def count_pieces(mask: np.ndarray) -> int:
    """Counts connected components, ignoring those under 1% of the mask's area."""
    areas = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return int(np.count_nonzero(areas >= areas.sum() / 100))


def resize(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(mask).convert("L").resize(size, Image.Resampling.BILINEAR)) > 127


def paste_weights(mask: np.ndarray, hole: np.ndarray, feather: float) -> Image.Image:
    """The infill's blend weight at each pixel. It is 255 inside the mask, so the object never shows through."""
    weights = Image.fromarray(hole).convert("L").filter(ImageFilter.GaussianBlur(feather))
    weights.paste(255, mask=Image.fromarray(mask))
    return weights


def cut_out(photo: Image.Image, mask: np.ndarray) -> Image.Image:
    """The object in RGBA, cropped tight."""
    alpha = Image.fromarray(mask).convert("L")
    return Image.merge("RGBA", (*photo.split(), alpha)).crop(alpha.getbbox())
