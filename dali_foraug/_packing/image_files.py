"""Opens image files with Pillow, enforces the size limits, and converts pixels to 8 bits."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from .._labels.files import image_formats
from ..errors import SetupError
from ..pack.format import MAX_JPEG_SIDE

MAX_FILE_BYTES = 1 << 29
MAX_PIXELS = 100_000_000
# Each JPEG scan costs a pass over all pixels, yet may be only ten bytes long. A progressive JPEG has about ten scans.
_MOST_SCANS = 500
_SCAN_HEADER = re.compile(rb"\xff\xda\x00(?:\x08\x01|\x0a\x02|\x0c\x03|\x0e\x04)")
_PIXEL_LIMIT = f"past the limit of {MAX_PIXELS // 10**6} million pixels and {MAX_JPEG_SIDE:,} a side"
_TURN_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class BadImage(Exception):
    """An image file cannot be used. The message gives the reason without the file's path."""


class ReadFailed(BadImage):
    """The storage failed, and the content may be fine, so the next run reads the file again."""


def decode_photo(data: bytes) -> tuple[Image.Image, Image.Transpose | None]:
    """Returns the stored pixels in RGB, and the transpose that would make them upright. Raises BadImage."""
    with opened(data) as image:
        turn = exif_turn(image)
        photo = to_8_bits(image).convert("RGB")
    photo.info.clear()
    return photo, turn


def read_file(path: str | os.PathLike[str]) -> bytes:
    """Raises BadImage."""
    with reading():
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise BadImage("it is not a regular file")
        check_file_size(status.st_size)
        with open(path, "rb") as file:
            return file.read()


@contextmanager
def reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ReadFailed(f"it cannot be read ({error.strerror or error})") from error


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadImage(f"the file is past the limit of {MAX_FILE_BYTES >> 20} MiB")


def check_image_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_JPEG_SIDE:
        raise BadImage(f"{width:,}×{height:,} is {_PIXEL_LIMIT}")


@contextmanager
def opened(data: bytes) -> Iterator[Image.Image]:
    """The image, not yet decoded. Whatever Pillow raises inside the block becomes BadImage."""
    if not data:
        raise BadImage("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=image_formats()) as image:
            check_image_size(*image.size)
            if image.format in ("JPEG", "MPO") and any(islice(_SCAN_HEADER.finditer(data), _MOST_SCANS, None)):
                raise BadImage(f"it is a JPEG past the limit of {_MOST_SCANS} scans")
            yield image
    except UnidentifiedImageError:
        raise BadImage("it is not an image, or its header is damaged") from None
    except Image.DecompressionBombError:
        raise BadImage(f"it is {_PIXEL_LIMIT}") from None
    except (BadImage, MemoryError, SetupError):
        raise
    except Exception as error:  # Pillow's readers raise many exception types for damaged data
        raise BadImage(f"it is truncated or damaged ({error})") from None


def exif_turn(image: Image.Image) -> Image.Transpose | None:
    """Returns the transpose that would make the decoded pixels upright, or None."""
    if image.format not in ("JPEG", "MPO"):
        image.load()  # Pillow rotates a TIFF as it loads it, and a PNG may have its EXIF at the end
    try:
        return _TURN_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # damaged metadata does not spoil the pixels
        return None


def to_8_bits(image: Image.Image) -> Image.Image:
    """Scales high-bit-depth greyscale to 8 bits. Pillow does so for 16-bit colour, but clips greyscale at 255."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.nan_to_num(np.asarray(image))
    white = 1 if image.mode == "F" else 65535
    # Filters leave floating-point values a little beyond white. Twelve bits in sixteen would come out nearly black.
    if (most := values.max()) > 1.5 * white or 0 < most < white / 16:
        raise BadImage(f"its values reach {most:g}, where white is {white}. Stretch them, or save it with 8 bits")
    levels = np.rint(values * 255) if image.mode == "F" else values >> 8
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))
