"""ForAug's steps on images that the user's own graph has decoded."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine.backends import Backend
from .._engine.backends.levels import uint8_noise
from .._engine.backends.native import NO_MASKS, Work, windows_of
from .._engine.dali import dali
from .._engine.dali.forks import keep_thread_state
from .._engine.dali.operator import kernel_operator
from .._engine.plan.crops import Crop
from .._engine.plan.draws import Draws, Ints, key_of
from .._engine.plan.scene import Scene, draw_placement
from .._engine.plan.sequence import draw_operations
from .._engine.plan.table import foreground_windows, table_for
from .._support.checks import number
from ..recipe import Recipe, recipe_or_default
from .hosting import hosting_pipeline, refuse_mixing, render_images, unconverted
from .inputs import RGB, RGB_OR_RGBA, checked_ratios, checked_shapes, ratio_node

Images = NDArray[np.void]
Values = list[NDArray[Any]]  # one array a sample


@unconverted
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
    objects keep about their size in pixels. Only the recipe's size, position and feathering apply.
    """
    threads = hosting_pipeline("recombine").num_threads
    chosen = recipe_or_default(recipe)
    shapes = checked_shapes(foregrounds=(foregrounds, RGB_OR_RGBA), backgrounds=(backgrounds, RGB))
    given = {"foreground_ratio": foreground_ratio, "background_ratio": background_ratio}
    ratios = {name: ratio_node(name, ratio) for name, ratio in given.items() if ratio is not None}
    names = list(ratios)
    # The reshape changes nothing, but makes the slice run after the shape check.
    last_channel = dali.fn.reshape(foregrounds, shape=shapes)[:, :, -1]
    last_channel_mean = dali.fn.reductions.mean(last_channel, dtype=dali.types.FLOAT).cpu()

    def work_for(draws: Draws, images: list[Images], values: list[Values]) -> Work:
        foreground, background = images
        foreground_size, canvas_size = _sizes(foreground), _sizes(background)
        mean_alpha = np.where(foreground["channels"] == 4, np.array(values[0], np.float64) / 255, 1.0)
        shares = [checked_ratios(name, each) for name, each in zip(names, values[1:], strict=True)]
        shares = shares or [mean_alpha * (foreground_size / canvas_size).prod(axis=0)]
        placement = draw_placement(
            chosen,
            draws,
            canvas_size=canvas_size,
            foreground_size=foreground_size,
            mean_alpha=mean_alpha,
            ratios=np.array([shares[0], shares[-1]]),
            random_cut=True,
            after_crop=False,
        )
        table = table_for(scene := Scene(Crop.whole(canvas_size), placement))
        return Work(
            table, scene.operation_rows, background, windows_of(foreground, foreground_windows(table)), NO_MASKS
        )

    values = [_keys(shapes, seed), last_channel_mean, *ratios.values()]
    outputs = _apply(work_for, [foregrounds, backgrounds], values, threads, return_masks)
    return tuple(outputs) if return_masks else outputs


@unconverted
def augment(images: Any, *, recipe: Recipe | None = None, seed: int | None = None) -> Any:
    """The recipe's steps after the flips, on RGB images of any size: its policy, 3-augment, jitter and erasing."""
    threads, chosen = hosting_pipeline("augment").num_threads, recipe_or_default(recipe)
    refuse_mixing("augment", chosen)

    def work_for(draws: Draws, inputs: list[Images], _: list[Values]) -> Work:
        sizes = _sizes(inputs[0])
        table = table_for(Scene(Crop.whole(sizes)))
        return Work(table, draw_operations(chosen, draws, sizes), inputs[0], inputs[0], NO_MASKS)

    keys = _keys(checked_shapes(images=(images, RGB)), seed)
    return _apply(work_for, [images], [keys], threads, False, uint8_noise(chosen) if chosen.erase else None)


def _keys(shapes: Any, seed: int | None) -> Any:
    """Random keys, shaped like `shapes`: three numbers a sample and, in a conditional, only that branch's samples."""
    if seed is not None:
        seed = number(0, 2**63 - 1, whole=True)("seed", seed)
    return dali.fn.random.uniform(shapes, range=[0, 2**30], dtype=dali.types.INT32, seed=seed)


def _apply(
    work_for: Callable[[Draws, list[Images], list[Values]], Work],
    images: Sequence[Any],
    values: Sequence[Any],
    threads: int,
    with_masks: bool,
    noise: NDArray[np.uint8] | None = None,
) -> Any:
    """Adds the kernels' operator. A GPU operator takes no CPU input, so a CPU operator queues `values`, keys first."""
    queued: deque[list[Values]] = deque()

    def enqueue(*batches: Values) -> list[NDArray[np.uint8]]:
        keep_thread_state()
        if batches[0]:
            queued.append([list(map(np.ndarray.copy, batch)) for batch in batches])
        return [np.zeros((1, 1, 1), np.uint8)] * len(batches[0])

    def render(backend: Backend, inputs: list[Images]) -> list[list[Any]]:
        keys, *numbers = queued.popleft()
        work = work_for(Draws(key_of(0, *np.array(keys).T)), inputs[:-1], numbers)
        return render_images(backend, work, with_masks=with_masks, noise=noise)

    turn = dali.fn.python_function(*values, function=enqueue, batch_processing=True, output_layouts="HWC")
    inputs = [*images, turn.gpu() if images[0].device == "gpu" else turn]
    return kernel_operator(render, inputs, layouts=["HWC", "HW"] if with_masks else ["HWC"], threads=threads)


def _sizes(images: Images) -> Ints:
    return np.array(images["size"].T, np.int64, order="C")
