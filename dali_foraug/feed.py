"""Plans the coming steps in bulk, and reads their bytes from the shards ahead of time."""

import ctypes
import io
import os
import resource
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .backends.native import library
from .errors import PackError
from .plan.order import Cursor, Sharding
from .plan.planner import Planner
from .plan.table import instructions_for

# Mirrors Range in kernels/read.cpp.
_RANGE = np.dtype(
    [(name, "u8") for name in ("offset", "head", "tail")]
    + [(name, "u4") for name in ("head_size", "tail_size", "shard", "checksum")]
    + [("status", "i4"), ("unused", "i4")]
)
_READ_FAILURES = {-1: "the file ends early", -2: "its bytes do not match their checksum"}

# NumPy's cost per call is spread over this many samples, or steps if those come first.
_PLAN_SAMPLES, _PLAN_STEPS = 4096, 128
_STEPS_READ_AHEAD = 3
_MAX_READ_THREADS, _READS_PER_THREAD = 16, 16
_JPEG_ALIGNMENT = 16


@dataclass(frozen=True)
class Step:
    """One rank's samples of one step, planned but not yet read."""

    cursor: Cursor
    image_ids: NDArray[np.int64]
    labels: NDArray[np.int64]
    table: NDArray[np.void]
    background_windows: NDArray[np.int32]
    foreground_windows: NDArray[np.int32]
    # N×2 each: the background or original, and the foreground, whose range is empty when it is out of view.
    ranges: NDArray[np.void]
    jpeg_sizes: NDArray[np.int64]
    source_ids: NDArray[np.int64]
    is_original: NDArray[np.bool_]


@dataclass(frozen=True)
class Fetched:
    step: Step
    backgrounds: list[NDArray[np.uint8]]
    foregrounds: list[NDArray[np.uint8]]
    masks: NDArray[np.uint32]
    error: PackError | None
    lent: list[object] = field(default_factory=list)  # views of these bytes that should live as long as this does


@cache
def blank_jpeg() -> NDArray[np.uint8]:
    """Stands in where there is nothing to decode, since an empty buffer is fatal to DALI."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG")
    return np.frombuffer(file.getvalue(), np.uint8)


class Feed:
    def __init__(self, planner: Planner, sharding: Sharding) -> None:
        self.planner, self.sharding = planner, sharding
        paths = [os.fsencode(path) for path in planner.split.shard_paths]
        keep_open = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, len(paths))
        self._shards = library().open_shards((ctypes.c_char_p * len(paths))(*paths), len(paths), keep_open)
        # Not at exit, when a thread may still be reading.
        weakref.finalize(self, library().close_shards, self._shards).atexit = False

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        """Endless: a run of planned steps crosses epochs, so that their boundaries cost nothing."""
        count = min(max(_PLAN_SAMPLES // self.sharding.batch_size, 1), _PLAN_STEPS)
        while True:
            cursors = []
            for _ in range(count):
                cursors.append(cursor)
                cursor = self.sharding.after(cursor)
            yield from self._plan(cursors)

    def _plan(self, cursors: list[Cursor]) -> Iterator[Step]:
        positions = [self.sharding.positions(cursor.position) for cursor in cursors]
        sizes = [len(each) for each in positions]
        plan = self.planner.plan_positions(
            np.repeat([each.epoch for each in cursors], sizes), np.concatenate(positions)
        )
        instructions = instructions_for(plan.scene)
        table, images = instructions.table, plan.images
        in_view = table["object"]["count"][:, 0] > 0
        mask_sizes = images["mask_size"] * in_view
        table["mask_words"] = mask_sizes // 4

        ranges = np.zeros((len(table), 2), _RANGE)
        for name in ("offset", "shard", "checksum"):
            ranges[name][:, 0], ranges[name][:, 1] = plan.canvases[name], images["foreground"][name]
        ranges["head_size"][:, 0] = plan.canvases["size"]
        ranges["head_size"][:, 1] = images["foreground"]["size"] * in_view - mask_sizes
        ranges["tail_size"][:, 1] = mask_sizes
        jpeg_sizes = np.stack([plan.canvases["size"], images["foreground_jpeg_size"] * in_view], axis=1, dtype=np.int64)
        source_ids = np.stack([plan.background_ids, plan.image_ids], axis=1)
        labels = images["label"].astype(np.int64)

        start = 0
        for cursor, size in zip(cursors, sizes, strict=True):
            part = slice(start, start := start + size)
            yield Step(
                cursor,
                plan.image_ids[part],
                labels[part],
                table[part],
                instructions.background_windows[:, part].copy(),
                instructions.foreground_windows[:, part].copy(),
                ranges[part],
                jpeg_sizes[part],
                source_ids[part],
                plan.is_original[part],
            )

    def fetch(self, step: Step) -> Fetched:
        """A failed read is returned, not raised, so that it can reach the trainer in its turn."""
        ranges, table = step.ranges, step.table
        slots = -(-ranges["head_size"].astype(np.int64) // _JPEG_ALIGNMENT) * _JPEG_ALIGNMENT
        starts = slots.cumsum().reshape(-1, 2) - slots
        mask_ends = table["mask_words"].cumsum()
        table["mask_start"] = mask_starts = mask_ends - table["mask_words"]
        data, masks = np.empty(slots.sum(), np.uint8), np.empty(mask_ends[-1] + 1, np.uint32)
        ranges["head"] = data.ctypes.data + starts
        ranges["tail"][:, 1] = masks.ctypes.data + 4 * mask_starts
        threads = min(ranges.size // _READS_PER_THREAD + 1, _MAX_READ_THREADS)
        library().read(self._shards, ranges.ctypes.data, ranges.size, threads)

        error = None
        if ranges["status"].any():
            sample, part = np.argwhere(ranges["status"])[0]
            status = int(ranges["status"][sample, part])
            error = self.error_about(step, sample, part, "read", _READ_FAILURES.get(status) or os.strerror(status))
        blank = blank_jpeg()
        backgrounds, foregrounds = (
            [data[start:end] if end > start else blank for start, end in zip(part_starts, part_ends, strict=True)]
            for part_starts, part_ends in zip(starts.T.tolist(), (starts + step.jpeg_sizes).T.tolist(), strict=True)
        )
        return Fetched(step, backgrounds, foregrounds, masks, error)

    def fetched(self, cursor: Cursor) -> Generator[Fetched, None, None]:
        readers = ThreadPoolExecutor(_STEPS_READ_AHEAD, "foraug-read")
        ahead: deque[Future[Fetched]] = deque()
        try:
            for step in self.steps(cursor):
                ahead.append(readers.submit(self.fetch, step))
                if len(ahead) > _STEPS_READ_AHEAD:
                    yield ahead.popleft().result()
        finally:
            readers.shutdown(wait=False, cancel_futures=True)

    def error_about(self, step: Step, sample: int, part: int, action: str, cause: str) -> PackError:
        split = self.planner.split
        kind = "foreground" if part else "original" if step.is_original[sample] else "background"
        shard = split.shard_paths[step.ranges["shard"][sample, part]]
        return PackError(
            f"cannot {action} the {kind} of {split.keys[step.source_ids[sample, part]]} in {shard}: {cause}. "
            "Run dali-foraug verify on the pack, and copy or pack it again."
        )

    def find_undecodable(self, fetched: Fetched) -> PackError | None:
        """DALI's errors name no file, so Pillow goes through the batch again."""
        step = fetched.step
        parts = (fetched.backgrounds, step.background_windows), (fetched.foregrounds, step.foreground_windows)
        for part, (jpegs, windows) in enumerate(parts):
            for sample, (jpeg, (height, width)) in enumerate(zip(jpegs, windows.sum(axis=0), strict=True)):
                try:
                    with Image.open(io.BytesIO(jpeg.tobytes()), formats=["JPEG"]) as image:
                        if image.height < height or image.width < width:
                            return self.error_about(step, sample, part, "decode", "it is smaller than the index says")
                        image.load()
                except (OSError, Image.DecompressionBombError):
                    return self.error_about(step, sample, part, "decode", "it is not a whole JPEG")
        return None
