"""The masks of an earlier output, which let a new one skip the detector and SAM."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dali_foraug._cutouts.journal import DONE, latest_entries
from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage, opened, read_file
from dali_foraug.errors import UsageError

from ..masks import Trimap, cv2, make_trimap, resize
from ..output import BORDERS_NAME, RunRecord, kept_border_path, kept_mask_path, pair_paths
from ..photos import ReadPhoto

_MOST_MISMATCH = 25  # root mean square error, in 8-bit levels; WebP's compression error is far smaller


class KeptMasks:
    """Reads an earlier output's masks, each of which has the size that the earlier run shrank its photo to.

    `read` copies the class probabilities of each unedited mask into `probabilities`, so that a doubtful cut-out stays
    flagged.
    """

    def __init__(self, output: Path, record: RunRecord, photos: Sequence[Photo], upright: bool) -> None:
        self._output = output
        paths = ((kept_mask_path(output, photo.key), pair_paths(output, photo.key)[0]) for photo in photos)
        if not any(mask.exists() or foreground.exists() for mask, foreground in paths):
            raise UsageError(f"the masks in {output} match no photo. Give the photos and labels that it was made from.")
        if record.settings.get("upright", False) != upright:
            raise UsageError(f"{output} was made {'without' if upright else 'with'} --upright. Do the same here.")
        self._entries = {key: entry for key, entry in latest_entries(output).items() if entry.status == DONE}
        self.keys = self._entries.keys()
        self.has_borders = (output / BORDERS_NAME).is_dir()
        self.probabilities: dict[str, list[float] | None] = {}

    def read(self, photo: ReadPhoto) -> np.ndarray | Trimap | None:
        """Returns the photo's mask or trimap, or None if the earlier run made no cut-out."""
        key = photo.source.key
        path, pair = kept_mask_path(self._output, key), pair_paths(self._output, key)
        if path.exists():
            mask = _read_mask(path)
        elif all(half.exists() for half in pair):
            mask = _recover_mask(photo.image, *pair)
        else:
            return None
        shape = np.divide(photo.full_size[::-1], max(photo.full_size)) * max(mask.shape)
        if np.abs(shape - mask.shape).max() > 1:
            raise BadImage(f"its mask in {self._output} has another shape")
        if (entry := self._entries.get(key)) and entry.ratio == mask.mean():
            self.probabilities[key] = entry.probabilities
        if (path := kept_border_path(self._output, key)).exists():
            border = mask & resize(_read_mask(path), mask.shape[::-1])
            return make_trimap(mask & ~border, border, photo.image.size)
        return resize(mask, photo.image.size)


def _read_mask(path: Path) -> np.ndarray:
    return np.asarray(_open(path, "LA")).min(axis=2) > 127  # an image editor's eraser leaves transparent white


def _recover_mask(photo: Image.Image, foreground_path: Path, background_path: Path) -> np.ndarray:
    """Output version 1 kept no masks, so this takes the cut-out's alpha and locates it by template matching."""
    foreground = np.asarray(_open(foreground_path, "RGBA"))
    pixels = np.asarray(photo.resize(_open(background_path, "L").size))
    errors = cv2.matchTemplate(pixels, foreground[..., :3].copy(), cv2.TM_SQDIFF)
    if errors.min() > _MOST_MISMATCH**2 * foreground[..., :3].size:
        raise BadImage(f"{foreground_path} was not cut from it")
    top, left = np.unravel_index(errors.argmin(), errors.shape)
    mask = np.zeros(pixels.shape[:2], bool)
    mask[top : top + foreground.shape[0], left : left + foreground.shape[1]] = foreground[..., 3] > 127
    return mask


def _open(path: Path, mode: str) -> Image.Image:
    try:
        with opened(read_file(path)) as image:
            return image.convert(mode)
    except BadImage as error:
        raise BadImage(f"{path} cannot be used: {error}") from None
