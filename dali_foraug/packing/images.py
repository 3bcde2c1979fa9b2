"""Turns any source image into what a pack stores."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..errors import SetupError
from ..pack.format import MAX_JPEG_SIDE
from ..pack.masks import encode_mask
from .foreground import encode_foreground
from .jpeg import PlainJpeg, plain_jpeg
from .pixels import BadImage

MAX_PIXELS = 100_000_000
# Whatever the file's name says. Pillow's other readers are little used, and one of them starts Ghostscript.
_FORMATS = ("JPEG", "WEBP", "PNG", "BMP", "TIFF", "PPM", "GIF")
_PIXEL_LIMIT = f"past the limit of {MAX_PIXELS // 10**6} million pixels and {MAX_JPEG_SIDE:,} a side"


class Converted(NamedTuple):
    jpeg: bytes
    seek_table: bytes
    reencoded: bool
    size: tuple[int, int]  # width and height
    source_size: tuple[int, int]
    mask: bytes = b""
    mean_alpha: float = 0.0


def convert(data: bytes, part: str, max_side: int) -> Converted:
    if not data:
        raise BadImage("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_JPEG_SIDE:
                raise BadImage(f"{image.width:,}×{image.height:,} is {_PIXEL_LIMIT}")
            return _foreground(image, max_side) if part == "foreground" else _photo(image, data, max_side)
    except UnidentifiedImageError:
        raise BadImage("it is not an image, or its header is damaged") from None
    except Image.DecompressionBombError:
        raise BadImage(f"it is {_PIXEL_LIMIT}") from None
    except (BadImage, MemoryError, SetupError):
        raise
    except Exception as error:  # Pillow's readers raise all kinds on damaged data
        raise BadImage(f"it is truncated or damaged ({error})") from None


def _photo(image: Image.Image, data: bytes, max_side: int) -> Converted:
    if max(image.size) <= max_side and image.format == "JPEG" and (plain := plain_jpeg(data)):
        return Converted(*plain, False, image.size, image.size)
    photo = _to_8_bits(image)
    photo = _shrink(photo.convert("L" if photo.mode in ("1", "L", "LA") else "RGB"), max_side)
    photo.info.clear()
    buffer = io.BytesIO()
    photo.save(buffer, "JPEG", quality=95, subsampling="4:4:4")
    return Converted(*_with_seek_table(buffer.getvalue()), True, photo.size, image.size)


def _foreground(image: Image.Image, max_side: int) -> Converted:
    rgba = _shrink(image if image.mode == "RGBA" else _to_8_bits(image).convert("RGBA"), max_side)
    pixels = np.asarray(rgba)
    alpha = pixels[..., 3].copy()
    mean_alpha = int(alpha.sum(dtype=np.uint64)) / (255 * alpha.size)
    colours = _with_seek_table(encode_foreground(pixels))
    return Converted(*colours, True, rgba.size, image.size, encode_mask(alpha), mean_alpha)


def _with_seek_table(jpeg: bytes) -> PlainJpeg:
    """For a JPEG that was encoded here, and so is plain."""
    if plain := plain_jpeg(jpeg):
        return plain
    raise BadImage("as a JPEG it is past the limit of 256 MiB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow keeps the high byte of 16-bit colour, but would clip 16-bit grey to white."""
    if not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    return Image.fromarray((values >> 8 if values.max() > 255 else values).clip(0, 255).astype(np.uint8))


def _shrink(image: Image.Image, max_side: int) -> Image.Image:
    scale = max_side / max(image.size)
    if scale >= 1:
        return image
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)
