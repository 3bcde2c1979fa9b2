"""Checks the user's inputs. DALI knows their shapes and layouts only as the graph runs."""

import math
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks import number
from ..errors import UsageError
from ..graph import dali
from ..graph.forks import keep_thread_state

RGB, RGB_OR_RGBA = (3,), (3, 4)


def checked_shapes(**inputs: tuple[Any, tuple[int, ...]]) -> Any:
    """The first input's shapes, once every input has been seen to be HWC with one of its allowed channel counts.

    An operator that takes them runs after this check, so its own, vaguer error cannot come first.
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
            layout = layouts[0].tobytes().decode() if layouts else ""
            for shape in map(np.ndarray.tolist, shapes):
                if layout not in ("", "HWC") or len(shape) != 3 or shape[2] not in allowed or 0 in shape:
                    raise UsageError(
                        f"{name} must be HWC images with {' or '.join(map(str, allowed))} channels, not of shape "
                        f"{shape} and layout {layout!r}. Pass what fn.decoders.image gives."
                    )
        return [shape.astype(np.int32) for shape in batches[0]]

    facts = [(node.shape(), node.property("layout")) for node in nodes]
    return dali.fn.python_function(*chain(*facts), function=check, batch_processing=True)


def ratio_node(name: str, ratio: Any) -> Any:
    if isinstance(ratio, dali.data_node.DataNode):
        return ratio.cpu()
    return dali.types.Constant(number(0, math.inf)(name, ratio), device="cpu")


def checked_ratios(name: str, ratios: list[NDArray[Any]]) -> NDArray[np.float64]:
    for ratio in ratios:
        if ratio.size != 1 or not 0 <= ratio.item() < math.inf:
            found = ratio.item() if ratio.size == 1 else f"of shape {list(ratio.shape)}"
            raise UsageError(f"{name} must be one number a sample, its share of the image's area, not {found}.")
    return np.array([ratio.item() for ratio in ratios], np.float64)
