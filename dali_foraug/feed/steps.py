"""Plans the coming steps in bulk: what the kernels will do, and which bytes they need."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.native import JPEG
from ..pack.format import jpeg_sizes, seek_table_start
from ..pack.ranges import RANGE, locate
from ..plan.draws import Ints
from ..plan.order import Cursor, Sharding
from ..plan.planner import Plan, Planner
from ..plan.table import background_windows, foreground_windows, table_for

# Planning many steps at once spreads NumPy's cost per call. A run ends at whichever of these limits comes first.
_PLAN_SAMPLES, _PLAN_STEPS = 8192, 128
_JPEG_ALIGNMENT = 16


@dataclass(frozen=True)
class Step:
    """One rank's samples of one step, planned but not yet read."""

    cursor: Cursor
    output_size: tuple[int, int]  # each sample's height and width
    mask_words: int  # with which its buffer starts
    data_bytes: int  # of that buffer. The table, the ranges and the JPEGs have their offsets in it
    image_ids: NDArray[np.int64]
    labels: NDArray[np.int64]
    background_labels: NDArray[np.int64]  # -1 for an original
    is_original: NDArray[np.bool_]
    table: NDArray[np.void]
    operations: NDArray[np.void]
    # N×2 each: the background or original, and the foreground, whose range is empty when it is out of view.
    ranges: NDArray[np.void]
    jpegs: NDArray[np.void]
    source_rows: NDArray[np.int64]  # in the split's index
    ratios: NDArray[np.float32]  # the share of its photo that each one's object covered


def planned_steps(planner: Planner, sharding: Sharding, cursor: Cursor) -> Iterator[Step]:
    """Endless: a run of planned steps crosses epochs, so that their boundaries cost nothing."""
    count = min(max(_PLAN_SAMPLES // sharding.batch_size, 1), _PLAN_STEPS)
    while True:
        cursors = []
        for _ in range(count):
            cursors.append(cursor)
            cursor = sharding.after(cursor)
        yield from _plan(planner, sharding, cursors)


def single_step(planner: Planner, epoch: int, image_id: int) -> Step:
    """A step of that image's first sample in the epoch."""
    plan = planner.plan(np.array([epoch]), np.array([image_id]), np.array([0]))
    return next(_steps_of(planner, plan, [Cursor(epoch, 0)], [1]))


def _plan(planner: Planner, sharding: Sharding, cursors: list[Cursor]) -> Iterator[Step]:
    positions = [sharding.positions(cursor.position) for cursor in cursors]
    sizes = [len(each) for each in positions]
    plan = planner.plan_positions(np.repeat([each.epoch for each in cursors], sizes), np.concatenate(positions))
    return _steps_of(planner, plan, cursors, sizes)


def _steps_of(planner: Planner, plan: Plan, cursors: list[Cursor], sizes: list[int]) -> Iterator[Step]:
    """Divides the plan's samples among steps of these sizes."""
    table, ranges, jpegs = _records(plan)
    memory = _lay_out(table, ranges, jpegs, np.array(sizes))
    served = planner.selection.served_labels
    labels = served[plan.images["label"]], np.where(plan.is_original, -1, served[plan.backgrounds["label"]])
    source_rows = np.stack([plan.background_rows, plan.image_rows], axis=1)
    columns: list[NDArray[Any]] = [plan.image_ids, *labels, plan.is_original, table, plan.scene.operation_rows]
    columns += [ranges, jpegs, source_rows, np.stack([plan.backgrounds["ratio"], plan.images["ratio"]], axis=1)]
    start, output_size = 0, planner.recipe.output_size
    for cursor, size, mask_words, data_bytes in zip(cursors, sizes, *memory, strict=True):
        rows = slice(start, start := start + size)
        yield Step(cursor, output_size, mask_words, data_bytes, *[column[rows] for column in columns])


def _records(plan: Plan) -> tuple[NDArray[np.void], NDArray[np.void], NDArray[np.void]]:
    """The table, the ranges and the JPEGs, without their places in memory."""
    table, images = table_for(plan.scene), plan.images
    in_view = table["object"]["count"][:, 0] > 0
    mask_sizes = images["mask_size"] * in_view
    table["mask_words"] = mask_sizes // 4

    ranges, jpegs = np.zeros((len(table), 2), RANGE), np.zeros((len(table), 2), JPEG)
    for part, stored in enumerate([plan.canvases, images["foreground"]]):
        locate(ranges[:, part], stored)
        jpegs["image_size"][:, part, 0], jpegs["image_size"][:, part, 1] = stored["height"], stored["width"]
    ranges["head_size"][:, 1] = images["foreground"]["size"] * in_view - mask_sizes
    ranges["tail_size"][:, 1] = mask_sizes

    backgrounds = jpeg_sizes(plan.backgrounds, "background")
    jpegs["size"][:, 0] = np.where(plan.is_original, jpeg_sizes(images, "original"), backgrounds)
    jpegs["size"][:, 1] = images["foreground_jpeg_size"] * in_view
    jpegs["table_start"] = table_starts = seek_table_start(jpegs["size"])
    jpegs["table_size"] = ranges["head_size"] - table_starts
    for part, windows in enumerate([background_windows(table, plan.scene.crop), foreground_windows(table)]):
        jpegs["window_start"][:, part], jpegs["window_size"][:, part] = windows
    return table, ranges, jpegs


def _lay_out(
    table: NDArray[np.void], ranges: NDArray[np.void], jpegs: NDArray[np.void], sizes: Ints
) -> tuple[list[int], list[int]]:
    """Places each step's masks, and then its JPEGs, in one buffer. Returns its words of masks and its bytes in all."""
    mask_starts, mask_words = _end_to_end(table["mask_words"].astype(np.int64), sizes)
    table["mask_start"], ranges["tail"][:, 1] = mask_starts, 4 * mask_starts
    mask_bytes = _aligned(4 * mask_words + 1)  # never empty
    jpeg_starts, jpeg_bytes = _end_to_end(_aligned(ranges["head_size"].astype(np.int64).ravel()), 2 * sizes)
    jpegs["offset"] = ranges["head"] = (jpeg_starts + mask_bytes.repeat(2 * sizes)).reshape(-1, 2)
    return (mask_bytes // 4).tolist(), (mask_bytes + jpeg_bytes).tolist()


def _end_to_end(lengths: Ints, group_sizes: Ints) -> tuple[Ints, Ints]:
    """Where each length starts within its group, and each group's total."""
    firsts, starts = group_sizes.cumsum() - group_sizes, lengths.cumsum() - lengths
    return starts - starts[firsts].repeat(group_sizes), np.add.reduceat(lengths, firsts)


def _aligned(sizes: Ints) -> Ints:
    return (sizes + _JPEG_ALIGNMENT - 1) & -_JPEG_ALIGNMENT
