"""Names the image behind a failure."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..backends.native import UnsoundSample
from ..errors import PackError
from ..messages import first_few
from ..pack import Split
from ..pack.format import index_name
from ..pack.ranges import DAMAGE, UNDER_WAY, cause_of
from ..pack.retries import unreadable
from .steps import Step

if TYPE_CHECKING:
    from .fetch import Fetched


def error_about(split: Split, step: Step, sample: int, part: int, action: str, cause: str) -> PackError:
    kind = "foreground" if part else "original" if step.is_original[sample] else "background"
    shard = split.shard_paths[step.ranges["shard"][sample, part]]
    return PackError(
        f"cannot {action} the {kind} of {split.keys[step.source_rows[sample, part]]} in {shard}: {cause}. "
        "Run dali-foraug verify on the pack, and copy or pack it again."
    )


def read_error(split: Split, step: Step) -> PackError:
    """Of a step with a range that failed. Only for a damaged pack does it say to make the pack again."""
    statuses = step.ranges["status"]
    sample, part = np.argwhere(statuses)[0]
    if (status := int(statuses[sample, part])) in DAMAGE:
        return error_about(split, step, sample, part, "read", cause_of(status))
    # No key here: reading it would need the storage that has just failed.
    return unreadable(split.shard_paths[step.ranges["shard"][sample, part]], OSError(status, cause_of(status)))


def files_being_read(split: Split, step: Step | None) -> str:
    """Which files a step that takes long is waiting for. With no step yet, planning is reading the index."""
    if step is None:
        return str(split.shard_paths[0].with_name(index_name(split.name)))
    statuses, shards = step.ranges["status"].copy(), step.ranges["shard"]
    waiting = shards[statuses == UNDER_WAY] if UNDER_WAY in statuses else shards[statuses != 0]
    return first_few([str(split.shard_paths[shard]) for shard in np.unique(waiting)], most=2) or "the pack's shards"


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
