"""Checks the user's inputs. DALI knows their shapes and layouts only as the graph runs."""

import math
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine.dali import dali
from .._engine.dali.forks import keep_thread_state
from .._support.checks import number
from ..errors import UsageError

RGB, RGB_OR_RGBA = (3,), (3, 4)


def checked_shapes(**inputs: tuple[Any, tuple[int, ...]]) -> Any:
    """Checks that every input is HWC with an allowed channel count, and returns a node of the first input's shapes.

    An operator that consumes this node runs after the check, so that operator's vaguer error cannot come first.
    """
    nodes = [node for node, _ in inputs.values()]
    for name, node in zip(inputs, nodes, strict=True):
        if not isinstance(node, dali.data_node.DataNode):
            raise UsageError(f"{name} must be one output of a DALI operator, not a {type(node).__name__}.")
    if len({node.device for node in nodes}) > 1:
        raise UsageError(f"{' and '.join(inputs)} are on different devices. Call .gpu() on the one that is on the CPU.")
    channels = {name: allowed for name, (_, allowed) in inputs.items()}

    def check(*batches: list[NDArray[Any]]) -> list[NDArray[np.int32]]:
        keep_thread_state()
        for (name, allowed), shapes, layouts in zip(channels.items(), batches[::2], batches[1::2], strict=True):
            if shapes:  # empty in a conditional branch that no sample took
                _check_shapes(name, allowed, np.array(shapes), layouts[0].tobytes().decode())
        return list(np.array(batches[0], np.int32))

    facts = [(node.shape(), node.property("layout")) for node in nodes]
    return dali.fn.python_function(*chain(*facts), function=check, batch_processing=True)


def _check_shapes(name: str, allowed: tuple[int, ...], shapes: NDArray[np.int64], layout: str) -> None:
    is_sound = np.zeros(len(shapes), bool)
    if layout in ("", "HWC") and shapes.shape[1] == 3:
        is_sound = np.isin(shapes[:, 2], allowed) & shapes.all(axis=1)
    if not is_sound.all():
        raise UsageError(
            f"{name} must be HWC images with {' or '.join(map(str, allowed))} channels, not of shape "
            f"{shapes[is_sound.argmin()].tolist()} and layout {layout!r}. Pass what fn.decoders.image gives."
        )


def ratio_node(name: str, ratio: Any) -> Any:
    if isinstance(ratio, dali.data_node.DataNode):
        return ratio.cpu()
    return dali.types.Constant(number(0, math.inf)(name, ratio), device="cpu")


def checked_ratios(name: str, ratios: list[NDArray[Any]]) -> NDArray[np.float64]:
    wanted = f"{name} must be one number a sample, its share of the image's area"
    if set(map(attrgetter("size"), ratios)) != {1}:
        raise UsageError(f"{wanted}, not of shape {next(list(each.shape) for each in ratios if each.size != 1)}.")
    values = np.array(ratios, np.float64).ravel()
    if not (is_sound := (values >= 0) & (values < math.inf)).all():
        raise UsageError(f"{wanted}, not {values[is_sound.argmin()]}.")
    return values
