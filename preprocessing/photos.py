"""Reads a photo and shrinks it for the models."""

from typing import NamedTuple

from PIL import Image

from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage, decode_photo, read_file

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
    turn: int | None = None  # the transpose that its EXIF asks for
    is_chosen: bool = False  # whether the user said if photos are turned, and so how they were annotated
    checksum: str | None = None  # of its file

    def check_annotation(self, what: str, size: tuple[int, int] | None) -> None:
        """Raises BadImage unless an annotation drawn on an image of `size` is certain to align with this photo."""
        width, height = self.full_size
        if size is not None and size != self.full_size:
            cause = ". Resize one"
            if size == (height, width) and self.turn in _QUARTER_TURNS:
                verb, option = ("follows", "--upright") if self.sideways else ("ignores", "--no-upright")
                cause = f", so it {verb} the photo's EXIF rotation. Turn it, or give {option}"
            raise BadImage(f"it is {width}×{height}, but {what} is {size[0]}×{size[1]}{cause}")
        # Tools annotate either the stored or the upright pixels. The size shows which only if a non-square photo is
        # rotated by 90 degrees.
        shows_which = size is not None and width != height and self.turn in _QUARTER_TURNS
        if self.turn is not None and not (shows_which or self.is_chosen):
            raise BadImage(
                f"it has an EXIF rotation, which {what} may follow. Give --upright if that was drawn on the photo as "
                "viewers show it, or --no-upright if on the stored pixels"
            )


def read_photo(photo: Photo, max_side: int, upright: bool) -> ReadPhoto:
    """Raises BadImage if the file cannot be read or decoded."""
    image, turn = decode_photo(read_file(photo.path))
    if upright and turn is not None:
        image = image.transpose(turn)
    shrunk = image.resize(shrunk_size(image.size, max_side), Image.Resampling.BICUBIC)
    return ReadPhoto(photo, shrunk, image.size, turn is not None and not upright, turn)


def shrunk_size(size: tuple[int, int], max_side: int) -> tuple[int, int]:
    scale = min(1, max_side / max(size))
    width, height = (max(1, round(side * scale)) for side in size)
    return width, height
