"""Support for running the operators inside a pipeline that the user owns."""

import gc
import threading
import weakref
from collections.abc import Callable
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._engine.backends import Backend
from .._engine.backends.levels import UINT8_LEVELS
from .._engine.backends.native import EncodedWork, Target, Work
from .._engine.dali import dali
from .._engine.dali.forks import abandon_after_fork
from .._engine.plan.draws import Draws
from .._engine.plan.sequence import draw_operations
from .._support.instruction_set import instruction_set
from ..errors import UsageError
from ..recipe import Recipe

_Function = TypeVar("_Function", bound=Callable[..., Any])


def unconverted(function: _Function) -> _Function:
    """Keeps `enable_conditionals` from rewriting the function and the callbacks that it defines."""
    return dali.pipeline.do_not_convert(function)


class _CollectorGuard:
    """DALI aborts or hangs if the garbage collector frees a pipeline inside a Python operator.

    So a collection on a non-user thread takes strong references to the pipelines, and one on a user thread drops them.
    """

    def __init__(self) -> None:
        self._pipelines: dict[int, weakref.ref[Any]] = {}
        self._held: set[Any] = set()
        self._thread = threading.local()
        gc.callbacks.append(self._on_collection)

    def watch(self, pipeline: Any) -> None:
        self._thread.is_users = True
        key = id(pipeline)
        self._pipelines.setdefault(key, weakref.ref(pipeline, lambda _: self._pipelines.pop(key, None)))

    def _on_collection(self, phase: str, _: object) -> None:
        if phase != "start":
            return
        # With exec_async=False the operators run on the user's thread, and have a current pipeline.
        if getattr(self._thread, "is_users", False) and dali.Pipeline.current() is None:
            self._held = set()
        else:
            self._held.update(reference() for reference in self._pipelines.copy().values())


_guard = cache(_CollectorGuard)


def hosting_pipeline(operator: str) -> Any:
    pipeline = dali.Pipeline.current()
    if pipeline is None:
        raise UsageError(
            f"dali_foraug.fn.{operator} defines part of a graph: call it inside a @pipeline_def function. "
            "It does not work in DALI's dynamic mode."
        )
    instruction_set()  # rejects an invalid instruction set now, not later from inside DALI
    _guard().watch(pipeline)
    abandon_after_fork(pipeline)
    return pipeline


def refuse_mixing(operator: str, recipe: Recipe) -> None:
    if recipe.has_soft_labels:
        raise UsageError(
            f"fn.{operator} does not mix or smooth. Set mixup, cutmix and label_smoothing to 0 in its recipe."
        )


def refuse_what_augment_does(operator: str, recipe: Recipe) -> None:
    """Rejects fields that only `fn.augment` applies. `draw_operations` finds them, so new fields need no entry here."""

    def brings_operations(name: str) -> bool:
        alone = Recipe(**{"three_augment": False, "color_jitter": 0.0, name: getattr(recipe, name)})
        return draw_operations(alone, Draws(np.zeros(1, np.uint64)), np.ones((2, 1), np.int64)).size > 0

    others = [each.name for each in fields(Recipe) if each.name not in ("three_augment", "color_jitter")]
    if names := list(filter(brings_operations, others)):
        raise UsageError(f"fn.{operator} does not apply {' or '.join(names)}. Leave that to fn.augment.")


def render_images(
    backend: Backend,
    work: Work | EncodedWork,
    *,
    with_masks: bool = False,
    with_boxes: bool = False,
    noise: NDArray[np.uint8] | None = None,
) -> list[list[Any]]:
    """Renders uint8 HWC images and, optionally, HW masks and the masks' boxes."""
    sizes = work.table["background"]["count"]
    pixels = sizes.prod(axis=1, dtype=np.int64)
    total = int(pixels.sum())
    images, images_at = backend.allocate(3 * total)
    masks, masks_at = backend.allocate(total) if with_masks else (None, 0)
    boxes, boxes_at = backend.allocate(16 * len(sizes)) if with_boxes else (None, 0)
    backend.render(work, Target(images_at, masks_at, total, UINT8_LEVELS, True, noise, boxes_at))
    outputs = [_samples_of(images, np.insert(sizes, 2, 3, axis=1))]
    if masks is not None:
        outputs.append(_samples_of(masks, sizes))
    if boxes is not None:
        outputs.append(_samples_of(boxes.view(np.float32), np.full((len(sizes), 1), 4, np.int32)))
    return outputs


def _samples_of(flat: Any, shapes: NDArray[np.int32]) -> list[Any]:
    """Splits `flat` into one array per sample, as DALI requires. `map` avoids running Python code per sample."""
    ends = shapes.prod(axis=1, dtype=np.int64).cumsum().tolist()
    parts = map(flat.__getitem__, map(slice, [0, *ends], ends))
    return list(map(type(flat).reshape, parts, shapes.tolist()))
