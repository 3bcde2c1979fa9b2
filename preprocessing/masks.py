"""Operations on H×W boolean masks."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from dali_foraug.errors import require

cv2 = require("cv2", "segment")

_SAME_OBJECT_IOU = 0.9


def largest_outline(mask: np.ndarray) -> np.ndarray:
    """The largest outer contour, filled: no specks and no holes."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.drawContours(filled, [max(contours, key=cv2.contourArea)], -1, 1, cv2.FILLED)
    return filled.astype(bool)


def merge_alike(masks: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Drops empty masks, and unites those of nearly the same pixels."""
    merged: list[np.ndarray] = []
    for mask in filter(np.any, masks):
        for place, other in enumerate(merged):
            if np.count_nonzero(mask & other) / np.count_nonzero(mask | other) >= _SAME_OBJECT_IOU:
                merged[place] = mask | other
                break
        else:
            merged.append(mask)
    return merged


def grow(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= pixels


def cut_out(photo: Image.Image, mask: np.ndarray) -> Image.Image:
    """The object in RGBA, cropped tight."""
    alpha = Image.fromarray(mask).convert("L")
    return Image.merge("RGBA", (*photo.split(), alpha)).crop(alpha.getbbox())
