"""Lets a sample's views share its JPEGs, so that each is read and decoded once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..plan.draws import Ints
from ..plan.planner import Plan


@dataclass(frozen=True)
class SharedJpegs:
    """The JPEGs of N samples in V views. Every sample has the same number of rows.

    A background is in the row of the first view that uses it, and the foreground is in the sample's first row.
    A JPEG's window is the bounding box of its views' crop windows.
    """

    ranges: NDArray[np.void]  # rows×2, as in Step
    jpegs: NDArray[np.void]
    rows: Ints  # V×N×2: which of its sample's rows has each view's background and foreground
    windows: NDArray[np.int32]  # V×N×2×2×2: each crop window's start within the shared window, and its size


def share_jpegs(
    plans: Sequence[Plan], ranges: NDArray[np.void], jpegs: NDArray[np.void], rows_each: int
) -> SharedJpegs:
    """Merges the views' separate V×N×2 `ranges` and `jpegs`, so that a sample lists each JPEG once."""
    backgrounds = np.array([2 * plan.background_rows + plan.is_original for plan in plans])
    rows = np.zeros(jpegs.shape, np.int64)
    rows[..., 0] = (backgrounds[:, None] == backgrounds).argmax(axis=1)

    is_used, samples = jpegs["size"] > 0, jpegs.shape[1]
    starts, ends = jpegs["window_start"], jpegs["window_start"] + jpegs["window_size"]
    places = 2 * (rows_each * np.arange(samples)[:, None] + rows) + np.arange(2)  # among all samples' JPEGs
    shared_starts = np.full((2 * rows_each * samples, 2), np.iinfo(np.int32).max, np.int32)
    shared_ends, a_user = np.ones_like(shared_starts), np.full(len(shared_starts), -1)
    for view, used in enumerate(is_used):
        at = places[view][used]
        shared_starts[at] = np.minimum(shared_starts[at], starts[view][used])
        shared_ends[at] = np.maximum(shared_ends[at], ends[view][used])
        a_user[at] = view * used.size + np.flatnonzero(used)

    shared_ranges, shared_jpegs, is_empty = ranges.ravel().take(a_user), jpegs.ravel().take(a_user), a_user < 0
    shared_starts[is_empty] = 0
    for sizes in (shared_ranges["head_size"], shared_ranges["tail_size"], shared_jpegs["size"]):
        sizes[is_empty] = 0
    shared_jpegs["window_start"], shared_jpegs["window_size"] = shared_starts, shared_ends - shared_starts
    windows = np.stack([starts - shared_starts[places], jpegs["window_size"]], axis=3) * is_used[..., None, None]
    return SharedJpegs(shared_ranges.reshape(-1, 2), shared_jpegs.reshape(-1, 2), rows, windows)
