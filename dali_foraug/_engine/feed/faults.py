"""Names the image that a decoder or a back end refuses."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from ...errors import PackError
from ...pack import Split
from ..backends.native import SampleMismatch
from .fetch import Fetched, error_about
from .steps import Step


@contextmanager
def naming_images(split: Split, step: Step) -> Iterator[None]:
    """Turns an SampleMismatch, which has only an index in the batch, into an error that names the image."""
    try:
        yield
    except SampleMismatch as error:
        cause = "it is not of the size or the form that the index says"
        raise error_about(split, step, error.sample, error.part, "use", cause) from None


def find_undecodable(split: Split, fetched: Fetched) -> PackError | None:
    """Finds the bad JPEG by decoding the batch again with Pillow, since DALI's errors name no file."""
    for part, jpegs in enumerate(fetched.step.jpegs.T):
        window_ends = jpegs["window_start"] + jpegs["window_size"]
        for sample, (jpeg, (height, width)) in enumerate(zip(fetched.files(jpegs), window_ends, strict=True)):
            if fault := _fault_of(jpeg.tobytes(), height, width):
                return error_about(split, fetched.step, sample, part, "decode", fault)
    return None


def _fault_of(jpeg: bytes, height: int, width: int) -> str | None:
    try:
        with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image:
            if image.height < height or image.width < width:
                return "it is smaller than the index says"
            image.load()
    except (OSError, Image.DecompressionBombError):
        return "it is not a whole JPEG"
    return None
