"""Plans the coming steps in bulk: what the kernels will do, and which bytes they need."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends.native import JPEG
from ..pack.format import jpeg_sizes, seek_table_start
from ..pack.ranges import RANGE, locate
from ..plan.order import Cursor, Sharding
from ..plan.planner import Plan, Planner
from ..plan.table import background_windows, foreground_windows, table_for

# Planning many steps at once spreads NumPy's cost per call. A run ends at whichever of these limits comes first.
_PLAN_SAMPLES, _PLAN_STEPS = 8192, 128


@dataclass(frozen=True)
class Step:
    """One rank's samples of one step, planned but not yet read."""

    cursor: Cursor
    output_size: tuple[int, int]  # each sample's height and width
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
    return Step(Cursor(epoch, 0), planner.recipe.output_size, *_columns(planner, plan))


def _plan(planner: Planner, sharding: Sharding, cursors: list[Cursor]) -> Iterator[Step]:
    positions = [sharding.positions(cursor.position) for cursor in cursors]
    sizes = [len(each) for each in positions]
    plan = planner.plan_positions(np.repeat([each.epoch for each in cursors], sizes), np.concatenate(positions))
    columns, start = _columns(planner, plan), 0
    for cursor, size in zip(cursors, sizes, strict=True):
        rows = slice(start, start := start + size)
        yield Step(cursor, planner.recipe.output_size, *(column[rows] for column in columns))


def _columns(planner: Planner, plan: Plan) -> list[NDArray[Any]]:
    """Step's arrays, in its order, for all the plan's samples."""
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

    source_rows = np.stack([plan.background_rows, plan.image_rows], axis=1)
    served = planner.selection.served_labels
    labels = served[images["label"]], np.where(plan.is_original, -1, served[plan.backgrounds["label"]])
    return [plan.image_ids, *labels, plan.is_original, table, plan.scene.operation_rows, ranges, jpegs, source_rows]
