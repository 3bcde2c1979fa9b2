"""A folder of the user's mask files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from dali_foraug._labels.annotations import files_below, match_to_photos
from dali_foraug._labels.files import Photo, is_image_name
from dali_foraug._packing import BadImage, exif_turn, opened, read_file
from dali_foraug.errors import UsageError

from ..masks import Trimap, make_trimap, resize
from ..photos import ReadPhoto
from .mask_values import MaskPixels, MaskSurvey, ValuesByClass, mask_pixels, object_in

_SURVEYED_MASKS = 100


class MaskFolder:
    """The user's masks. A sample of the folder is checked before the run."""

    def __init__(
        self,
        folder: Path,
        photos: Sequence[Photo],
        values: ValuesByClass | None,
        borders: ValuesByClass | None,
        upright: bool,
    ) -> None:
        self._values = values
        self._borders = borders
        self._has_labels = bool(borders) or any(set(own) - {0, 255} for own in (values or {}).values())
        self._folder = folder
        self._upright = upright
        photo_paths = {os.path.abspath(photo.path) for photo in photos}  # the masks may lie among the photos
        images = [path for path in files_below(folder) if is_image_name(path.name)]
        paths = {str(path.relative_to(folder)): path for path in images if os.path.abspath(path) not in photo_paths}
        if images and not paths:
            raise UsageError(
                f"every image in {folder} passes for a photo. Move the masks to a folder of their own, or list the "
                "photos with --labels."
            )
        self._paths = match_to_photos(paths, photos, "masks", folder)
        survey, matched = MaskSurvey(str(folder)), list(self._paths.values())
        for path in matched[:: -(-len(matched) // _SURVEYED_MASKS)]:
            with suppress(BadImage):  # reported later, when the mask's photo is read
                survey.add(path.name, self._open(path)[0])
        survey.check(values)
        if borders:
            survey.check_border(borders)
        self.keys = self._paths.keys()

    def read(self, photo: ReadPhoto) -> np.ndarray | Trimap:
        if (path := self._paths.get(photo.source.key)) is None:
            raise BadImage(f"it has no mask in {self._folder}")
        try:
            mask, is_tagged = self._open(path)
            inside = object_in(mask, self._values[photo.source.class_name] if self._values else None)
        except BadImage as error:
            raise BadImage(f"its mask {path} cannot be used: {error}") from None
        labels = mask.values
        if photo.turn is not None and not photo.sideways and inside.shape == photo.full_size != inside.shape[::-1]:
            # Only a mask of the stored pixels has this shape, so it turns with them.
            inside, labels = (_turned(each, photo.turn) for each in (inside, labels))
        # A mask with an EXIF rotation of its own says which way it lies.
        photo._replace(is_chosen=photo.is_chosen or is_tagged).check_annotation(f"its mask {path}", inside.shape[::-1])
        if self._borders:
            return make_trimap(inside, np.isin(labels, self._borders[photo.source.class_name]), photo.image.size)
        return resize(inside, photo.image.size)

    def _open(self, path: Path) -> tuple[MaskPixels, bool]:
        """The mask, and whether it has an EXIF rotation."""
        with opened(read_file(path)) as image:
            if self._borders and image.format == "JPEG":
                raise BadImage("it is a JPEG, which blurs a trimap's values. Save the masks as PNG")
            turn, mask = exif_turn(image), mask_pixels(image, self._has_labels)
        if turn is not None and self._upright:
            mask = mask._replace(values=_turned(mask.values, turn))
        return mask, turn is not None


def _turned(pixels: np.ndarray, turn: int) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels.astype(np.int32)).transpose(Image.Transpose(turn))).astype(pixels.dtype)
