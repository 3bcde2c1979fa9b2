"""ForAug's steps on images that the user's own graph has decoded."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.native import NO_MASKS, Work, windows_of
from ..errors import UsageError
from ..graph import dali
from ..graph.operator import Backend, kernel_operator
from ..plan.draws import Draws, key_of
from ..plan.scene import Crop, Ints, Scene, draw_look, draw_placement
from ..plan.table import instructions_for
from ..recipe import Recipe, number, recipe_or_default
from .hosting import hosting_pipeline, render_images

Images = NDArray[np.void]


def recombine(
    foregrounds: Any,
    backgrounds: Any,
    *,
    foreground_ratio: Any = None,
    background_ratio: Any = None,
    recipe: Recipe | None = None,
    seed: int | None = None,
    return_masks: bool = False,
) -> Any:
    """Pastes each RGBA foreground, or opaque RGB one, on its RGB background, whose size the result keeps.

    A ratio is a number or one per sample. With one of them missing, the other stands for both; with neither,
    objects keep about their size in pixels. Of the recipe, only size, position and feathering apply.
    """
    threads = hosting_pipeline("recombine").num_threads
    chosen = recipe_or_default(recipe)
    axes = _spatial_axes(foregrounds=(foregrounds, (3, 4)), backgrounds=(backgrounds, (3,)))
    given = {"foreground_ratio": foreground_ratio, "background_ratio": background_ratio}
    ratios = [_per_sample(name, ratio) for name, ratio in given.items() if ratio is not None]
    # The last channel of a 3-channel foreground is no alpha, and is ignored below.
    last_channel_mean = dali.fn.reductions.mean(foregrounds, axes=axes, dtype=dali.types.FLOAT)[-1].cpu()

    def work_for(draws: Draws, images: list[Images], values: list[NDArray[Any]]) -> Work:
        foreground, background = images
        foreground_size, canvas_size = _sizes(foreground), _sizes(background)
        mean_alpha = np.where(foreground["channels"] == 4, values[0][:, 0] / 255, 1.0)
        shares = [each[:, 0] for each in values[1:]] or [mean_alpha * (foreground_size / canvas_size).prod(axis=0)]
        if not all(np.all(np.isfinite(share) & (share >= 0)) for share in shares):
            raise UsageError("foreground_ratio and background_ratio must be shares of an image's area, at least 0.")
        placement = draw_placement(
            chosen,
            draws,
            canvas_size=canvas_size,
            foreground_size=foreground_size,
            mean_alpha=mean_alpha,
            ratios=np.array([shares[0], shares[-1]], np.float64),
            random_cut=True,
            after_crop=False,
        )
        instructions = instructions_for(Scene(Crop.whole(canvas_size), placement))
        return Work(instructions.table, background, windows_of(foreground, instructions.foreground_windows), NO_MASKS)

    values = [_keys(axes, seed), last_channel_mean, *ratios]
    outputs = _apply(work_for, [foregrounds, backgrounds], values, threads, return_masks)
    return tuple(outputs) if return_masks else outputs


def three_augment(images: Any, *, recipe: Recipe | None = None, seed: int | None = None) -> Any:
    """One of greyscale, solarise and blur, and then colour jitter, on RGB images of any size."""
    threads = hosting_pipeline("three_augment").num_threads
    chosen = recipe_or_default(recipe)

    def work_for(draws: Draws, inputs: list[Images], _: list[NDArray[Any]]) -> Work:
        table = instructions_for(Scene(Crop.whole(_sizes(inputs[0])), look=draw_look(chosen, draws))).table
        table["flip"] = 0
        return Work(table, inputs[0], inputs[0], NO_MASKS)

    return _apply(work_for, [images], [_keys(_spatial_axes(images=(images, (3,))), seed)], threads, False)


def _keys(axes: Any, seed: int | None) -> Any:
    # Shaped like `axes`: two numbers a sample and, in a conditional, just that branch's samples.
    return dali.fn.random.uniform(axes, range=[0, 2**30], dtype=dali.types.INT32, seed=seed)


def _apply(
    work_for: Callable[[Draws, list[Images], list[NDArray[Any]]], Work],
    images: Sequence[Any],
    values: Sequence[Any],
    threads: int,
    with_masks: bool,
) -> Any:
    """A GPU operator takes no CPU input, so a CPU operator before it queues `values`, keys first, for it."""
    queued: deque[list[NDArray[Any]]] = deque()

    def enqueue(*batches: list[NDArray[Any]]) -> list[NDArray[np.uint8]]:
        if batches[0]:
            queued.append([np.array(batch).reshape(len(batch), -1) for batch in batches])
        return [np.zeros((1, 1, 1), np.uint8)] * len(batches[0])

    def render(backend: Backend, inputs: list[Images]) -> list[list[Any]]:
        keys, *numbers = queued.popleft()
        work = work_for(Draws(key_of(0, *keys.T)), inputs[:-1], numbers)
        return render_images(backend, work, with_masks=with_masks)

    turn = dali.fn.python_function(*values, function=enqueue, batch_processing=True, output_layouts="HWC")
    inputs = [*images, turn.gpu() if images[0].device == "gpu" else turn]
    return kernel_operator(render, inputs, layouts=["HWC", "HW"][: 1 + with_masks], threads=threads)


def _spatial_axes(**inputs: tuple[Any, tuple[int, ...]]) -> Any:
    """[0, 1] for each sample, once every input has been seen to be HWC with one of its allowed channel counts.

    DALI's own operators take their axes from this, so that a wrong input meets this check before theirs.
    """
    nodes = [node for node, _ in inputs.values()]
    for name, node in zip(inputs, nodes, strict=True):
        if not isinstance(node, dali.data_node.DataNode):
            raise UsageError(f"{name} must be the output of a DALI operator, not a {type(node).__name__}.")
    if len({node.device for node in nodes}) > 1:
        raise UsageError(f"{' and '.join(inputs)} are on different devices. Call .gpu() on the one that is on the CPU.")
    channels = {name: allowed for name, (_, allowed) in inputs.items()}

    def check(*batches: list[NDArray[Any]]) -> list[NDArray[np.int32]]:
        for (name, allowed), shapes, layouts in zip(channels.items(), batches[::2], batches[1::2], strict=True):
            layout = layouts[0].tobytes().decode() if layouts else ""
            for shape in map(np.ndarray.tolist, shapes):
                if layout not in ("", "HWC") or len(shape) != 3 or shape[2] not in allowed or 0 in shape:
                    raise UsageError(
                        f"{name} must be decoded HWC images with {' or '.join(map(str, allowed))} channels, "
                        f"not of shape {shape} and layout {layout!r}."
                    )
        return [np.array([0, 1], np.int32)] * len(batches[0])

    facts = [(node.shape(), dali.fn.get_property(node, key="layout", device="cpu")) for node in nodes]
    return dali.fn.python_function(*chain(*facts), function=check, batch_processing=True)


def _per_sample(name: str, ratio: Any) -> Any:
    if isinstance(ratio, dali.data_node.DataNode):
        return ratio.cpu()
    if not isinstance(ratio, Real):
        raise UsageError(f"{name} must be a number or the output of a DALI operator, not a {type(ratio).__name__}.")
    return dali.types.Constant(number(0, np.inf)(name, ratio), device="cpu")


def _sizes(images: Images) -> Ints:
    return np.array(images["size"].T, np.int64, order="C")
