"""Plans the coming steps in bulk: what the kernels will do, and which bytes they need."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...pack.format import jpeg_sizes, seek_table_start
from ...pack.ranges import RANGE, locate
from ..backends.native import JPEG, View
from ..plan.draws import Ints
from ..plan.order import Cursor, Sharding
from ..plan.planner import Plan, Planner
from ..plan.table import background_windows, foreground_windows, table_for
from .outputs import Targets
from .shared_jpegs import share_jpegs

# Planning many steps at once amortises NumPy's cost per call. Whichever limit comes first sets how many.
_PLAN_SAMPLES, _PLAN_STEPS = 8192, 128
_JPEG_ALIGNMENT = 16

PlannersAt = Callable[[Cursor], Sequence[Planner]]  # gives each view's planner for the step at a cursor


@dataclass(frozen=True)
class Step:
    """One rank's N samples of one step, planned but not yet read."""

    cursor: Cursor
    mask_words: int  # the length, in 32-bit words, of the masks at the start of the step's buffer
    data_bytes: int  # the buffer's size. Offsets in `table`, `ranges` and `jpegs` point into this buffer
    image_ids: NDArray[np.int64]
    labels: NDArray[Any]  # or the user's targets
    background_labels: NDArray[np.int64]  # -1 for an original. N×views if there are several views
    table: NDArray[np.void]  # `table` and `operations` belong to the first view
    operations: NDArray[np.void]
    views: Sequence[View]  # empty unless there are several views
    # The fields below have a row for each sample, or for each view of each sample if views draw their own backgrounds.
    is_original: NDArray[np.bool_]
    # Two columns each: the background or original, and the foreground. A range that no view needs is empty.
    ranges: NDArray[np.void]
    jpegs: NDArray[np.void]
    source_rows: NDArray[np.int64]  # rows of the split's index
    ratios: NDArray[np.float32]  # the share of each source photo that its object covered


def rows_per_sample(planners: Sequence[Planner]) -> int:
    return len(planners) if any(planner.draws_own_backgrounds for planner in planners) else 1


def planned_steps(
    planners_at: PlannersAt, sharding: Sharding, cursor: Cursor, targets: Targets | None = None
) -> Iterator[Step]:
    """Yields steps endlessly. Planning runs on across epochs, so an epoch boundary costs nothing."""
    count = min(max(_PLAN_SAMPLES // (sharding.batch_size * len(planners_at(cursor))), 1), _PLAN_STEPS)
    while True:
        # The steps that have the same planners are planned together, even where others come between them.
        order, cursors = [], defaultdict(list)
        for _ in range(count):
            order.append(planners := tuple(planners_at(cursor)))
            cursors[planners].append(cursor)
            cursor = sharding.after(cursor)
        steps = {planners: _steps_at(planners, sharding, own, targets) for planners, own in cursors.items()}
        for planners in order:
            yield next(steps[planners])


def _steps_at(
    planners: Sequence[Planner], sharding: Sharding, cursors: list[Cursor], targets: Targets | None
) -> Iterator[Step]:
    positions = [sharding.positions(each.position) for each in cursors]
    sizes = [len(each) for each in positions]
    places = np.repeat([each.epoch for each in cursors], sizes), np.concatenate(positions)
    yield from _steps_of(planners, [each.plan_positions(*places) for each in planners], cursors, sizes, targets)


def single_step(planners: Sequence[Planner], epoch: int, image_id: int, targets: Targets | None = None) -> Step:
    """A step that holds only the image's first sample of the epoch."""
    plans = [planner.plan(np.array([epoch]), np.array([image_id]), np.array([0])) for planner in planners]
    return next(_steps_of(planners, plans, [Cursor(epoch, 0)], [1], targets))


def _steps_of(
    planners: Sequence[Planner], plans: list[Plan], cursors: list[Cursor], sizes: list[int], targets: Targets | None
) -> Iterator[Step]:
    """Divides the samples among steps of these sizes."""
    tables, own_ranges, own_jpegs = zip(*map(_records, plans), strict=True)
    each, ranges, jpegs, shared = rows_per_sample(planners), own_ranges[0], own_jpegs[0], None
    if len(plans) > 1:
        shared = share_jpegs(plans, np.stack(own_ranges), np.stack(own_jpegs), each)
        ranges, jpegs = shared.ranges, shared.jpegs
    mask_starts, *memory = _lay_out(ranges, jpegs, each * np.array(sizes))
    for table in tables:
        table["mask_start"] = mask_starts[::each]

    served, image_ids = planners[0].selection.served_labels, plans[0].image_ids
    labels, operations = served[plans[0].images["label"]], [plan.scene.operation_rows for plan in plans]
    background_labels = np.array([np.where(plan.is_original, -1, served[plan.backgrounds["label"]]) for plan in plans])
    is_original, source_rows, ratios = (
        np.stack(columns, axis=1).reshape(len(ranges), *columns[0].shape[1:])
        for columns in zip(*map(_sources_of, plans[:each]), strict=True)
    )
    start = 0
    for cursor, size, mask_words, data_bytes in zip(cursors, sizes, *memory, strict=True):
        own = slice(start, start := start + size)
        views, rows = [], slice(each * own.start, each * own.stop)
        if shared:
            firsts = each * np.arange(size)[:, None]
            for view in zip(tables, operations, shared.rows, shared.windows, strict=True):
                views.append(View(view[0][own], view[1][own], firsts + view[2][own], view[3][own]))
        yield Step(
            cursor,
            mask_words,
            data_bytes,
            image_ids[own],
            targets.of(image_ids[own]) if targets else labels[own],
            background_labels[:, own].T if shared else background_labels[0, own],
            tables[0][own],
            operations[0][own],
            views,
            *(column[rows] for column in (is_original, ranges, jpegs, source_rows, ratios)),
        )


def _sources_of(plan: Plan) -> tuple[NDArray[Any], ...]:
    source_rows = np.stack([plan.background_rows, plan.image_rows], axis=1)
    return plan.is_original, source_rows, np.stack([plan.backgrounds["ratio"], plan.images["ratio"]], axis=1)


def _records(plan: Plan) -> tuple[NDArray[np.void], NDArray[np.void], NDArray[np.void]]:
    """The plan's SAMPLE, RANGE and JPEG records. `_lay_out` sets their buffer offsets later."""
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


def _lay_out(ranges: NDArray[np.void], jpegs: NDArray[np.void], sizes: Ints) -> tuple[Ints, list[int], list[int]]:
    """Places each step's masks, and then its JPEGs, in one buffer.

    Returns each mask's offset in words, each step's mask length in words, and each step's buffer size in bytes.
    """
    mask_starts, mask_words = _end_to_end(ranges["tail_size"][:, 1].astype(np.int64) // 4, sizes)
    ranges["tail"][:, 1] = 4 * mask_starts
    mask_bytes = _aligned(4 * mask_words + 1)  # never empty
    jpeg_starts, jpeg_bytes = _end_to_end(_aligned(ranges["head_size"].astype(np.int64).ravel()), 2 * sizes)
    jpegs["offset"] = ranges["head"] = (jpeg_starts + mask_bytes.repeat(2 * sizes)).reshape(-1, 2)
    return mask_starts, (mask_bytes // 4).tolist(), (mask_bytes + jpeg_bytes).tolist()


def _end_to_end(lengths: Ints, group_sizes: Ints) -> tuple[Ints, Ints]:
    """Where each length starts within its group, and each group's total."""
    firsts, starts = group_sizes.cumsum() - group_sizes, lengths.cumsum() - lengths
    return starts - starts[firsts].repeat(group_sizes), np.add.reduceat(lengths, firsts)


def _aligned(sizes: Ints) -> Ints:
    return (sizes + _JPEG_ALIGNMENT - 1) & -_JPEG_ALIGNMENT
