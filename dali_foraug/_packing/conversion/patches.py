"""Rebuilds a pair from one of ForNet's patches and its original, as the authors' apply_patch.py does."""

import zlib
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..image_files import MAX_FILE_BYTES, BadImage, check_file_size, check_image_size
from .unpickle import load_arrays

_LONGEST_SIDE = 512  # of the resized original that a foreground was cut from, if the patch has no background
_GZIP_START, _GZIP_WINDOW = b"\x1f\x8b", 16 + zlib.MAX_WBITS


def apply_patch(data: bytes, original: Image.Image) -> dict[str, Image.Image]:
    """Returns the "background" in RGB and the "foreground" in RGBA. A patch may lack either. Raises BadImage."""
    patch = load_arrays(_gunzipped(data) if data.startswith(_GZIP_START) else data)
    if patch and not patch.keys() & {"bg_diff", "fg_mask"}:
        raise BadImage("it holds neither bg_diff nor fg_mask")
    difference, mask = _picture(patch, "bg_diff", 3), _picture(patch, "fg_mask", 1)
    size, longer = original.size, max(original.size)
    if difference is not None:
        if not np.can_cast(difference.dtype, np.int64):
            raise BadImage(f"its bg_diff holds {difference.dtype}, and not integers of up to 64 signed bits")
        size = difference.shape[1], difference.shape[0]
    elif longer > _LONGEST_SIDE:
        size = max(1, round(size[0] * _LONGEST_SIDE / longer)), max(1, round(size[1] * _LONGEST_SIDE / longer))
    photo = np.asarray(original.resize(size, Image.Resampling.BICUBIC))
    parts = {}
    if difference is not None:
        levels = np.add(photo, difference, dtype=np.int64)
        parts["background"] = Image.fromarray(levels.clip(0, 255, out=levels).astype(np.uint8))
    if mask is not None:
        colours = _cut(photo, mask, patch.get("fg_off"))  # first, since it refuses a mask larger than the photo
        alpha = (np.nan_to_num(mask.astype(np.float64)).clip(0, 1) * 255).astype(np.uint8)
        parts["foreground"] = Image.fromarray(np.concatenate([colours, alpha], axis=2))
    return parts


def _gunzipped(data: bytes) -> bytes:
    stream = zlib.decompressobj(_GZIP_WINDOW)
    try:
        plain = stream.decompress(data, MAX_FILE_BYTES + 1)
    except zlib.error:
        raise BadImage("its gzip data is damaged") from None
    check_file_size(len(plain))
    if not stream.eof:
        raise BadImage("its gzip data is truncated")
    return plain


def _picture(patch: dict[object, object], name: str, channels: int) -> NDArray[Any] | None:
    if name not in patch:
        return None
    array = patch[name]
    if not isinstance(array, np.ndarray) or array.shape[2:] != (channels,) or not array.size:
        raise BadImage(f"its {name} is not an array of height × width × {channels}")
    check_image_size(array.shape[1], array.shape[0])
    return array


def _cut(photo: NDArray[np.uint8], mask: NDArray[Any], offset: object) -> NDArray[np.uint8]:
    values = offset.tolist() if isinstance(offset, np.ndarray) and offset.shape == (2,) else offset
    if not isinstance(values, tuple | list) or len(values) != 2 or not all(isinstance(v, Integral) for v in values):
        raise BadImage("its fg_off is not two whole numbers")
    (x, y), (height, width, _) = values, mask.shape
    if not (0 <= x <= photo.shape[1] - width and 0 <= y <= photo.shape[0] - height):
        raise BadImage("its object lies outside the original, which must be ImageNet's own file")
    return photo[y : y + height, x : x + width]
