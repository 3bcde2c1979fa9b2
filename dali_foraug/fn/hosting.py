"""What the operators need in order to live in a pipeline that somebody else owns."""

import gc
import threading
import weakref
from typing import Any

import numpy as np

from ..backends.native import UINT8_LEVELS, Target, Work
from ..errors import UsageError
from ..graph import dali
from ..graph.operator import Backend

# If the collector frees a pipeline inside a Python operator, DALI aborts or hangs. So pipelines that use
# these operators are held here, and let go only on a thread that is defining a graph.
_held: list[Any] = []
_holding = threading.Lock()


def hosting_pipeline(operator: str) -> Any:
    pipeline = dali.Pipeline.current()
    if pipeline is None:
        raise UsageError(f"dali_foraug.fn.{operator} defines part of a graph: call it inside a @pipeline_def function.")
    with _holding:
        if not any(each is pipeline for each in _held):
            if _held:
                _let_go_of_dropped()
            _held.append(pipeline)
    return pipeline


def _let_go_of_dropped() -> None:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        references = [weakref.ref(pipeline) for pipeline in _held]
        _held.clear()
        gc.collect()
        _held.extend(filter(None, (reference() for reference in references)))
    finally:
        if was_enabled:
            gc.enable()


def render_images(backend: Backend, work: Work, *, with_masks: bool = False) -> list[list[Any]]:
    """uint8 HWC samples and, if wanted, their HW masks."""
    sizes = work.output_sizes()
    pixels = sizes.prod(axis=1, dtype=np.int64)
    ends, total = pixels.cumsum().tolist(), int(pixels.sum())
    images, images_at = backend.allocate(3 * total)
    masks, masks_at = backend.allocate(total if with_masks else 0)
    backend.render(work, Target(images_at, masks_at if with_masks else 0, UINT8_LEVELS, channels_last=True))
    places = list(zip([0, *ends[:-1]], ends, sizes.tolist(), strict=True))
    outputs = [[images[3 * start : 3 * end].reshape(*size, 3) for start, end, size in places]]
    if with_masks:
        outputs.append([masks[start:end].reshape(size) for start, end, size in places])
    return outputs
