"""Reads a photo and shrinks it for the models."""

from typing import NamedTuple

from PIL import Image

from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage, decode_photo, exif_turn, opened, read_file

_QUARTER_TURNS = (
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSPOSE,
    Image.Transpose.TRANSVERSE,
)


class ReadPhoto(NamedTuple):
    source: Photo
    image: Image.Image  # RGB, shrunk
    full_size: tuple[int, int]
    sideways: bool  # whether it has an EXIF rotation that was not applied

    def check_annotation(self, what: str, size: tuple[int, int] | None) -> None:
        """Raises BadImage unless an annotation drawn on an image of `size` is certain to align with this photo."""
        width, height = self.full_size
        # Tools annotate either the stored or the upright pixels. The size shows which only if a non-square photo is
        # rotated by 90 degrees.
        if self.sideways and not (
            size == self.full_size and width != height and turn_of(self.source) in _QUARTER_TURNS
        ):
            raise BadImage(f"it has an EXIF rotation, which {what} may follow. Give --upright to segment and to pack")
        if size is not None and size != self.full_size:
            ignores_exif = size == (height, width) and turn_of(self.source) is not None
            cause = ", so it ignores the photo's EXIF rotation. Turn it upright" if ignores_exif else ". Resize one"
            raise BadImage(f"it is {width}×{height}, but {what} is {size[0]}×{size[1]}{cause}")


def read_photo(photo: Photo, max_side: int, upright: bool) -> ReadPhoto:
    """Raises BadImage if the file cannot be read or decoded."""
    image, turn = decode_photo(read_file(photo.path))
    if upright and turn is not None:
        image = image.transpose(turn)
    scale = min(1, max_side / max(image.size))
    width, height = (max(1, round(side * scale)) for side in image.size)
    shrunk = image.resize((width, height), Image.Resampling.BICUBIC)
    return ReadPhoto(photo, shrunk, image.size, turn is not None and not upright)


def turn_of(photo: Photo) -> Image.Transpose | None:
    """Returns the transpose that the photo's EXIF asks for, or None if there is none or the file is unreadable."""
    try:
        with opened(read_file(photo.path)) as image:
            return exif_turn(image)
    except BadImage:
        return None
