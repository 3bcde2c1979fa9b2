"""Refuses batches whose decoded or finished images cannot fit in memory, before any is read."""

import math
from itertools import islice

import numpy as np

from ..._support.environment.resources import host_memory
from ..._support.messages import first_line
from ...errors import OutOfMemory, require
from ..plan.order import Cursor, Sharding
from ..plan.sharing import Views
from .feed import Feed
from .steps import Step

_REMEDY = (
    "Use a smaller batch_size or image_size, or shrink large photos by packing with --max-side and --max-val-side."
)

_STEPS_CHECKED = 32
_ALWAYS_FITS = 1 << 28


def with_memory_remedy(error: Exception) -> Exception:
    """Adds advice to a MemoryError. Other errors pass unchanged, including torch's, which batch size finders catch."""
    if not isinstance(error, MemoryError):
        return error
    explained = OutOfMemory(f"the loader ran out of memory: {first_line(error)}. {_REMEDY}")
    explained.__cause__ = error
    return explained


def _decoded_bytes(step: Step, decoder: str, windows: bool) -> int:
    """A lower bound on the memory to decode a step: RGB for DALI; planes and padded pixels for the built-in decoder."""
    sizes = step.jpegs["window_size" if windows else "image_size"][step.jpegs["size"] > 0]
    return int(sizes.prod(axis=-1, dtype=np.int64).sum()) * (3 if decoder == "dali" else 5)


def check_memory(feed: Feed, gpu: int | None, *, windows: bool) -> None:
    """Checks the first steps of the first epoch, and of the last, when a schedule may serve more originals."""
    if feed.decoder == "builtin" and gpu is None:
        return  # each thread holds only a few rows or, with views, one sample's windows
    epochs = {0, (feed.planner.epochs or 1) - 1}
    steps = (step for epoch in epochs for step in islice(feed.steps(Cursor(epoch, 0)), _STEPS_CHECKED))
    try:
        needed = max(_decoded_bytes(step, feed.decoder, windows) for step in steps)
    except MemoryError as error:
        raise with_memory_remedy(error) from error
    what = f"a batch of {feed.sharding.batch_size} from split {feed.split.name!r}, once decoded,"
    _check_fits(what, needed, gpu, _REMEDY + (' decoder="builtin" needs far less.' if gpu is None else ""))


def check_output_memory(views: Views, sharding: Sharding, gpu: int | None, level_bytes: int = 1) -> None:
    samples = min(sharding.batch_size, -(-sharding.images // sharding.world_size))
    needed = samples * sum(3 * math.prod(recipe.output_size) for recipe in views.recipes) * level_bytes
    what = f"a batch of {samples}" + (f" with {len(views.recipes)} views" if views.share else "")
    _check_fits(what, needed, gpu, "Use a smaller batch_size or image_size.")


def _check_fits(what: str, needed: int, gpu: int | None, remedy: str) -> None:
    if needed < _ALWAYS_FITS:
        return
    if gpu is None:
        limit, where = host_memory(), "this process can have"
    else:
        limit, where = require("cupy", "cuda13").cuda.runtime.getDeviceProperties(gpu)["totalGlobalMem"], "the GPU has"
    if needed > limit:
        raise OutOfMemory(f"{what} needs {needed / 1e9:.1f} GB of memory, and {where} {limit / 1e9:.1f} GB. {remedy}")
