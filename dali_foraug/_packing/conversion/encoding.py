"""Turns any source image into what a pack stores."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...pack.masks import encode_mask
from ..image_files import BadImage, exif_turn, opened, to_8_bits
from .foreground import encode_foreground, is_close
from .jpeg import PlainJpeg, plain_jpeg, without_metadata

_MIN_PSNR = 45.0  # for a photo whose source is not a JPEG
_FINER_STEPS = (3, 2, 1)  # steps of flat quantisation tables, tried in turn if quality 95 misses _MIN_PSNR


class Converted(NamedTuple):
    jpeg: bytes
    seek_table: bytes
    reencoded: bool
    size: tuple[int, int]  # width and height
    source_size: tuple[int, int]
    mask: bytes = b""
    mean_alpha: float = 0.0


def convert(data: bytes, part: str, max_side: int, upright: bool = False) -> Converted:
    """Raises BadImage."""
    with opened(data) as image:
        turn = exif_turn(image) if upright else None
        is_kept = part != "foreground" and image.format == "JPEG" and max(image.size) <= max_side and turn is None
        if is_kept and (plain := plain_jpeg(without_metadata(data))):
            return Converted(*plain, False, image.size, image.size)
        pixels = to_8_bits(image) if turn is None else to_8_bits(image).transpose(turn)
        if part == "foreground":
            return convert_foreground(pixels, max_side)
        return _reencode(pixels, max_side, was_jpeg=image.format in ("JPEG", "MPO"))


def convert_foreground(image: Image.Image, max_side: int) -> Converted:
    rgba = _shrink(image if image.mode == "RGBA" else image.convert("RGBA"), max_side)
    pixels = np.asarray(rgba)
    alpha = pixels[..., 3].copy()
    mean_alpha = int(alpha.sum(dtype=np.uint64)) / (255 * alpha.size)
    colours = _with_seek_table(encode_foreground(pixels))
    return Converted(*colours, True, rgba.size, image.size, encode_mask(alpha), mean_alpha)


def encode_jpeg(image: Image.Image, **options: object) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", **options)
    return buffer.getvalue()


def _reencode(image: Image.Image, max_side: int, was_jpeg: bool) -> Converted:
    photo = _shrink(image.convert("L" if image.mode in ("1", "L", "LA") else "RGB"), max_side)
    photo.info.clear()
    jpeg = encode_jpeg(photo, quality=95, subsampling="4:4:4")
    for step in () if was_jpeg else _FINER_STEPS:
        if is_close(jpeg, photo, _MIN_PSNR):
            break
        jpeg = encode_jpeg(photo, qtables=[[step] * 64], subsampling="4:4:4")
    return Converted(*_with_seek_table(jpeg), True, photo.size, image.size)


def _with_seek_table(jpeg: bytes) -> PlainJpeg:
    """Adds the seek table to a JPEG that was encoded here, and so is plain unless it is too large."""
    if plain := plain_jpeg(jpeg):
        return plain
    raise BadImage("as a JPEG it is past the limit of 256 MiB")


def _shrink(image: Image.Image, max_side: int) -> Image.Image:
    scale = max_side / max(image.size)
    if scale >= 1:
        return image
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)
