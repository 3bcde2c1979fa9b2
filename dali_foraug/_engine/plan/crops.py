"""Draws the crop. Sizes and offsets are 2×N arrays, y first, in pixels."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from ...recipe import Recipe
from .draws import Draws, Floats, Ints, Slot, offset_within, rounded
from .policies import is_bilinear

_CROP_TRIES, _REDRAWS = 10, 30
_SIMPLE_CROP_PADDING = 4


@dataclass(frozen=True)
class Crop:
    """Takes a region of the image, resizes it, and keeps `size` pixels from `start` on, reflecting at the edges."""

    region_start: Ints
    region_size: Ints
    resized: Ints
    start: Ints
    size: Ints
    bilinear: NDArray[np.bool_]

    @classmethod
    def whole(cls, size: Ints) -> "Crop":
        zeros = np.zeros_like(size)
        return cls(zeros, size, size, zeros, size, np.zeros(size.shape[1], bool))

    def kept_share(self, box_start: Ints, box_end: Ints) -> Floats:
        """The fraction of a box, in image coordinates, that the crop keeps."""
        scale = self.region_size / self.resized
        start = self.region_start + self.start * scale
        kept = np.minimum(box_end, start + self.size * scale) - np.maximum(box_start, start)
        return (kept.clip(0) / (box_end - box_start)).prod(axis=0)


def draw_crop(recipe: Recipe, draws: Draws, image_size: Ints, scale_range: Floats) -> Crop:
    output, zeros = np.array(recipe.output_size)[:, None].repeat(len(draws), axis=1), np.zeros_like(image_size)
    bilinear = is_bilinear(recipe, draws.pair(Slot.VERTICAL_FLIP_AND_INTERPOLATION)[1])
    if recipe.crop == "random-resized":
        return Crop(*_random_region(draws, image_size, scale_range, recipe.crop_ratio), output, zeros, output, bilinear)
    if recipe.crop == "simple":
        resized = _covering(image_size, recipe.output_size)
        start = offset_within(resized + 2 * _SIMPLE_CROP_PADDING - output, draws.pair(Slot.CROP_AT))
        return Crop(zeros, image_size, resized, start - _SIMPLE_CROP_PADDING, output, bilinear)
    # The small addition keeps a quotient such as 192 / (192 / 236) from rounding down to 235.
    height, width = (int(side / recipe.crop_pct + 1e-9) for side in recipe.output_size)
    squashed = np.tile([[height], [width]], len(draws))
    resized = squashed if recipe.crop == "squash" else _covering(image_size, (height, width))
    return Crop(zeros, image_size, resized, rounded((resized - output) / 2), output, bilinear)


def _covering(image_size: Ints, least: tuple[int, int]) -> Ints:
    """The smallest size of the image's aspect that covers `least`. Rounds as torchvision if square, else as timm."""
    if least[0] == least[1]:
        return least[0] * image_size // image_size.min(axis=0)
    return rounded(image_size / (image_size / np.array(least)[:, None]).min(axis=0))


def _random_region(
    draws: Draws, image_size: Ints, scale_range: Floats, aspects: tuple[float, float]
) -> tuple[Ints, Ints]:
    # The fallback if every attempt is rejected: the largest central region of an allowed aspect.
    size = np.minimum(image_size, rounded([image_size[1] / aspects[0], image_size[0] * aspects[1]]).clip(1))
    low, high = scale_range * image_size.prod(axis=0)
    middle, spread = np.log(aspects[0] * aspects[1]) / 4, np.log(math.sqrt(aspects[1] / aspects[0]))
    pending = np.arange(len(draws))
    for attempt in range(_CROP_TRIES):
        area_draw, aspect_draw = draws[pending].pair(Slot.CROP_TRIES + attempt)
        side = np.sqrt(low[pending] + area_draw * (high - low)[pending])
        stretch = np.exp((aspect_draw - 0.5) * spread + middle)
        tried = rounded(np.stack([side / stretch, side * stretch]))
        accepted = ((tried > 0) & (tried <= image_size.take(pending, axis=1))).all(axis=0)
        for axis in range(2):
            size[axis, pending[accepted]] = tried[axis, accepted]
        pending = pending[~accepted]
        if not len(pending):
            break
    start = offset_within(image_size - size, draws.pair(Slot.CROP_AT))
    start[:, pending] = (image_size[:, pending] - size[:, pending]) // 2
    return start, size


def keeping_box(
    recipe: Recipe, draws: Draws, crop: Crop, image_size: Ints, scale_range: Floats, box_start: Ints, box_end: Ints
) -> Crop:
    """Redraws the crops that keep less than `min_visible` of a box in the image. Empty boxes are ignored."""
    arrays = {each.name: getattr(crop, each.name).copy() for each in fields(Crop)}
    pending = np.flatnonzero((box_end > box_start).all(axis=0))
    for attempt in range(_REDRAWS + 1):
        latest = Crop(**{name: array[..., pending] for name, array in arrays.items()})
        pending = pending[latest.kept_share(box_start[:, pending], box_end[:, pending]) < recipe.min_visible - 1e-9]
        if attempt == _REDRAWS or not len(pending):
            break
        again = Draws(draws[pending].bits(Slot.CROP_REDRAWS + attempt))
        redrawn = draw_crop(recipe, again, image_size[:, pending], scale_range[:, pending])
        for name in ("region_start", "region_size", "start"):
            arrays[name][:, pending] = getattr(redrawn, name)

    crop, start, end = Crop(**arrays), box_start[:, pending], box_end[:, pending]
    if recipe.crop == "simple":  # this crop's size is fixed, so it can only be centred on the box
        resized, size = crop.resized[:, pending], crop.size[:, pending]
        crop.start[:, pending] = rounded((start + end) / 2 * resized / image_size[:, pending] - size / 2).clip(
            0, resized - size
        )
    else:
        end = np.maximum(end, (crop.region_start + crop.region_size)[:, pending])
        start, limit = np.minimum(start, crop.region_start[:, pending]), image_size[:, pending]
        (height, width), (narrowest, widest) = end - start, recipe.crop_ratio
        # Grow the region to include the box, and then to an allowed aspect, within the image's bounds.
        size = np.clip(rounded([width / widest, height * narrowest]), end - start, limit)
        crop.region_start[:, pending] = (start - (size - (end - start)) // 2).clip(0, limit - size)
        crop.region_size[:, pending] = size
    return crop
