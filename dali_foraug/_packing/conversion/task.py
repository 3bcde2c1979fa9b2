"""A worker's task: reads one image's files and converts them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ...pack.format import MAX_JPEG_SIDE, PARTS
from ..catalogue.joining import SourceImage
from ..image_files import BadImage, ReadFailed, decode_photo
from ..sources.files import File, location
from ..sources.packs import PackedPart
from .encoding import Converted, convert, convert_foreground, encode_jpeg
from .patches import apply_patch

_FORNET_QUALITY = 75  # Pillow's default, with which the authors save their backgrounds


class Conversion(NamedTuple):
    """The options that decide a split's bytes."""

    max_side: int
    max_original_side: int
    upright: bool


class Packable(NamedTuple):
    label: int
    key: str
    stem: str
    parts: dict[str, Converted]
    ratio: float
    bad_files: list[dict[str, str]]  # key, part, reason and file
    read_failed: bool


def convert_image(image: SourceImage, options: Conversion) -> Packable:
    """Converts each part of an image. An unusable file goes into `bad_files`, and the other parts are kept."""
    parts: dict[str, Converted] = {}
    errors: dict[str, BadImage] = {}
    for part, file in image.files.items():
        try:
            if part != "patch":
                parts[part] = _convert_file(file, part, options)
            elif "original" in parts:
                parts |= _convert_patch(file, image.files["original"], options)
            else:
                raise BadImage("it has no usable original")
        except BadImage as error:
            errors[part] = error
    bad_files = [
        {"key": image.key, "part": part, "reason": str(error), "file": location(image.files[part])}
        for part, error in errors.items()
    ]
    parts = {part: parts[part] for part in PARTS if part in parts}
    ratio = _measure_ratio(parts) if image.ratio is None else image.ratio
    read_failed = any(isinstance(error, ReadFailed) for error in errors.values())
    return Packable(image.label, image.key, image.stem, parts, ratio, bad_files, read_failed)


def _convert_file(file: File, part: str, options: Conversion) -> Converted:
    if part == "foreground" and isinstance(file, PackedPart):
        jpeg, mask = file.read_with_mask()
        # Converted as if it were an original, so that a plain JPEG keeps its bytes.
        return convert(jpeg, "original", MAX_JPEG_SIDE)._replace(reencoded=False, mask=mask, mean_alpha=file.mean_alpha)
    max_side = options.max_original_side if part == "original" else options.max_side
    return convert(file.read(), part, max_side, options.upright)


def _convert_patch(patch: File, original: File, options: Conversion) -> Iterator[tuple[str, Converted]]:
    # A patch applies to the pixels as stored, so the EXIF rotation comes after the pair is rebuilt.
    photo, turn = decode_photo(original.read())
    for part, pixels in apply_patch(patch.read(), photo).items():
        pixels = pixels.transpose(turn) if options.upright and turn is not None else pixels
        if part == "foreground":
            yield part, convert_foreground(pixels, options.max_side)
        else:
            yield part, convert(encode_jpeg(pixels, quality=_FORNET_QUALITY), part, options.max_side)


def _measure_ratio(parts: dict[str, Converted]) -> float:
    """Returns the foreground's share of its photo's area, or NaN if it has neither a background nor an original."""
    foreground, whole = parts.get("foreground"), parts.get("background") or parts.get("original")
    if not foreground:
        return 0.0
    if not whole:
        return math.nan
    return min(1.0, foreground.mean_alpha * math.prod(foreground.source_size) / math.prod(whole.source_size))
