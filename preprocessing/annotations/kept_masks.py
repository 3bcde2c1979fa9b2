"""The masks that an output keeps. The user may edit them, and a new output may take them in place of the models."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dali_foraug._cutouts.currency import kept_mask_path
from dali_foraug._cutouts.journal import DONE, latest_entries
from dali_foraug._cutouts.record import RunRecord
from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage, opened, read_file
from dali_foraug.errors import UsageError

from ..masks import Trimap, cv2, make_trimap, resize
from ..output import BORDERS_NAME, kept_border_path, pair_paths, would_turn
from ..photos import ReadPhoto, read_photo

_MOST_MISMATCH = 25  # root mean square error, in 8-bit levels; WebP's compression error is far smaller


class KeptMasks:
    """Reads an earlier output's masks, each of which has the size that the earlier run shrank its photo to.

    `read` copies the class probabilities of each unedited mask into `probabilities`, so that a doubtful cut-out stays
    flagged.
    """

    def __init__(self, output: Path, record: RunRecord, photos: Sequence[Photo], upright: bool | None) -> None:
        self._output = output
        paths = ((kept_mask_path(output, photo.key), pair_paths(output, photo.key)[0]) for photo in photos)
        if not any(os.path.exists(path) for both in paths for path in both):
            raise UsageError(f"the masks in {output} match no photo. Give the photos and labels that it was made from.")
        self._entries = {key: entry for key, entry in latest_entries(output).items() if entry.status == DONE}
        if would_turn(output, record, bool(upright)):
            raise UsageError(f"{output} was made {'without' if upright else 'with'} --upright. Do the same here.")
        missed = (photo.key for photo in photos if photo.key not in self._entries)
        self.keys = self._entries.keys() | {key for key in missed if os.path.exists(kept_mask_path(output, key))}
        self.has_borders = (output / BORDERS_NAME).is_dir()
        self.probabilities: dict[str, list[float] | None] = {}

    def read(self, photo: ReadPhoto) -> np.ndarray | Trimap | None:
        """Returns the photo's mask or trimap, or None if the earlier run made no cut-out."""
        key = photo.source.key
        entry, path, pair = self._entries.get(key), kept_mask_path(self._output, key), pair_paths(self._output, key)
        if entry and entry.content and entry.content.checksum != photo.checksum:
            raise BadImage(f"it is not the photo that {self._output} was cut from. Run that folder's command again")
        if path.exists():
            mask = open_mask(path)
        elif all(half.exists() for half in pair):  # output version 1 kept no masks
            image = read_photo(photo.source, max(photo.image.size), not photo.sideways).image
            mask = locate_cut_out(image.resize(_open(pair[1], "L").size), pair[0])
        else:
            return None
        if entry and entry.ratio == mask.mean():
            self.probabilities[key] = entry.probabilities
        return _fitted(mask, self._output, photo)


def read_kept_mask(output: Path, photo: ReadPhoto) -> np.ndarray | Trimap:
    return _fitted(open_mask(kept_mask_path(output, photo.source.key)), output, photo)


def _fitted(mask: np.ndarray, output: Path, photo: ReadPhoto) -> np.ndarray | Trimap:
    """The mask at the shrunk photo's size, with its border if it has one."""
    shape = np.divide(photo.full_size[::-1], max(photo.full_size)) * max(mask.shape)
    if np.abs(shape - mask.shape).max() > 1:
        raise BadImage(f"its mask in {output} has another shape")
    if (path := kept_border_path(output, photo.source.key)).exists():
        border = mask & resize(open_mask(path), mask.shape[::-1])
        return make_trimap(mask & ~border, border, photo.image.size)
    return resize(mask, photo.image.size)


def open_mask(path: Path) -> np.ndarray:
    return np.asarray(_open(path, "LA")).min(axis=2) > 127  # an image editor's eraser leaves transparent white


def locate_cut_out(photo: Image.Image, path: Path) -> np.ndarray:
    """Returns the cut-out's mask in the photo, by template matching. Raises BadImage if the photo does not show it."""
    foreground = np.asarray(_open(path, "RGBA"))
    (height, width), colours = foreground.shape[:2], foreground[..., :3].copy()
    fits = width <= photo.width and height <= photo.height
    errors = cv2.matchTemplate(np.asarray(photo), colours, cv2.TM_SQDIFF) if fits else np.array(np.inf)
    if errors.min() > _MOST_MISMATCH**2 * colours.size:
        raise BadImage(f"{path} was not cut from it")
    top, left = np.unravel_index(errors.argmin(), errors.shape)
    mask = np.zeros(photo.size[::-1], bool)
    mask[top : top + height, left : left + width] = foreground[..., 3] > 127
    return mask


def _open(path: Path, mode: str) -> Image.Image:
    try:
        with opened(read_file(path)) as image:
            return image.convert(mode)
    except BadImage as error:
        raise BadImage(f"{path} cannot be used: {error}") from None
