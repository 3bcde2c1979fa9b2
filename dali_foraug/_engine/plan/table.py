"""Turns a scene into the kernels' table, and finds the crop window of each JPEG that needs decoding."""

import numpy as np
from numpy.typing import NDArray

from .crops import Crop
from .draws import Ints
from .scene import Placement, Scene

# These mirror kernels/table.h, which explains the fields.
_AXIS_SIZES = ("source_size", "resized_size", "first", "count", "window_start", "window_size")
AXIS = np.dtype([(name, "i4") for name in (*_AXIS_SIZES, "bilinear")])
SAMPLE = np.dtype(
    [
        ("background", AXIS, 2),
        ("object", AXIS, 2),
        ("patch_at", "i4", 2),
        ("paste_last", "i4"),
        ("feather_sigma", "f4"),
        ("mask_start", "i4"),
        ("mask_words", "i4"),
        ("flips", "i4"),
    ]
)


def table_for(scene: Scene) -> NDArray[np.void]:
    """A SAMPLE row for each of the scene's samples. The caller fills in the mask offsets."""
    crop, placement = scene.crop, scene.placement
    table = np.zeros(crop.size.shape[1], SAMPLE)
    window_start, window_size = _window(crop.region_size, crop.resized, crop.start, crop.size)
    _set_axes(table["background"], crop.region_size, crop.resized, crop.start, crop.size, window_start, window_size)
    window_start += crop.region_start

    if placement:
        view = (np.zeros_like(crop.size), crop.size) if placement.after_crop else (window_start, window_size)
        _set_object(table, placement, *view)

    for axis in range(2):
        table["background"]["bilinear"][:, axis] = crop.bilinear
    if scene.flips is not None:
        table["flips"] = 2 * scene.flips[0] + scene.flips[1]
    return table


def background_windows(table: NDArray[np.void], crop: Crop) -> NDArray[np.int32]:
    """The backgrounds' crop windows, as 2×N×2: starts and then sizes, each as (y, x)."""
    axes = table["background"]
    return np.array([axes["window_start"] + crop.region_start.T, axes["window_size"]], np.int32)


def foreground_windows(table: NDArray[np.void]) -> NDArray[np.int32]:
    """The foregrounds' crop windows, laid out as in `background_windows`. An object out of view gets one pixel."""
    return np.array([table["object"]["window_start"], np.maximum(table["object"]["window_size"], 1)], np.int32)


def _set_axes(axes: NDArray[np.void], *values: Ints) -> None:
    for name, value in zip(_AXIS_SIZES, values, strict=True):
        axes[name][:, 0], axes[name][:, 1] = value


def _window(source: Ints, resized: Ints, first: Ints, count: Ints) -> tuple[Ints, Ints]:
    """The source pixels under the bicubic taps of these outputs, as `fill_filter_row` in kernels/maths.h finds them."""
    last = first + count - 1
    lowest = np.minimum(np.maximum(first, 0), 2 * (resized - 1) - last)
    highest = np.maximum(np.minimum(last, resized - 1), -first)
    support = 4 * np.maximum(source, resized)
    # Exact in float64, and several times quicker than integer division.
    start = np.maximum(((2 * lowest + 1) * source - support + resized) / (2 * resized), 0).astype(np.int64)
    end = np.minimum(((2 * highest + 1) * source + support + resized) / (2 * resized), source).astype(np.int64)
    return start, end - start


def _set_object(table: NDArray[np.void], placement: Placement, view_start: Ints, view_size: Ints) -> None:
    box_at = placement.position - view_start
    seen_start, seen_end = np.maximum(-box_at, 0), np.minimum(view_size - box_at, placement.box_size)
    in_view = placement.present & (seen_end > seen_start).all(axis=0)

    # How far the feather's three box passes reach. 4.001 in place of 4 covers the kernels' rounding of sigma.
    sigma = placement.feather_sigma
    margin = 3 * ((np.sqrt(4.001 * sigma**2 + 1) + 1) / 2).astype(np.int64) * (sigma > 0)
    patch_start = np.maximum(seen_start - margin, 0) * in_view
    patch_size = (np.minimum(seen_end + margin, placement.box_size) - patch_start) * in_view

    first = placement.box_start + patch_start
    start, size = _window(placement.foreground_size, placement.resized, first, patch_size)
    start, size = start * in_view, np.where(in_view, size, 1)
    _set_axes(table["object"], placement.foreground_size, placement.resized, first, patch_size, start, size)
    table["patch_at"][:, 0], table["patch_at"][:, 1] = box_at + patch_start
    table["paste_last"], table["feather_sigma"] = placement.after_crop, sigma
