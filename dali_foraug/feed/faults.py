"""Names the image behind a failure."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from PIL import Image

from ..backends.native import UnsoundSample
from ..errors import PackError
from ..pack import Split
from .steps import Step

if TYPE_CHECKING:
    from .fetch import Fetched


def error_about(split: Split, step: Step, sample: int, part: int, action: str, cause: str) -> PackError:
    kind = "foreground" if part else "original" if step.is_original[sample] else "background"
    shard = split.shard_paths[step.ranges["shard"][sample, part]]
    return PackError(
        f"cannot {action} the {kind} of {split.keys[step.source_ids[sample, part]]} in {shard}: {cause}. "
        "Run dali-foraug verify on the pack, and copy or pack it again."
    )


@contextmanager
def naming_images(split: Split, step: Step) -> Iterator[None]:
    """A back end knows an image that it refuses only by its place in the batch."""
    try:
        yield
    except UnsoundSample as error:
        cause = "it is not of the size or the form that the index says"
        raise error_about(split, step, error.sample, error.part, "use", cause) from None


def find_undecodable(split: Split, fetched: "Fetched") -> PackError | None:
    """DALI's errors name no file, so Pillow goes through the batch again."""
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
