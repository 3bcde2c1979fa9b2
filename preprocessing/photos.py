"""Lists and reads the photos, and the masks that a user may have for them."""

import io
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from dali_foraug.errors import UsageError
from dali_foraug.packing.images import BadImage, convert
from dali_foraug.packing.sources import find_sources
from dali_foraug.packing.trees import Tree


class Photo(NamedTuple):
    split: str
    class_name: str
    stem: str
    tree: Tree
    file_name: str

    @property
    def key(self) -> str:
        return f"{self.split}/{self.class_name}/{self.stem}"

    @property
    def path(self) -> str:
        return self.tree.locate(self.class_name, self.file_name)


def find_photos(folder: Path) -> list[Photo]:
    """An ImageFolder's photos, sorted, and named just as `pack --originals` names them."""
    with ExitStack() as stack:
        classes, splits = find_sources(folder, None, stack, tqdm(disable=True))
        if any("original" not in split.trees for split in splits):
            raise UsageError(f"{folder} holds foregrounds and backgrounds already. Give the folder of whole photos.")
        return [
            Photo(split.name, image.class_name, image.stem, split.trees["original"], image.files["original"])
            for split in splits
            for image in split.images(classes)
        ]


def read_photo(photo: Photo, max_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The photo in RGB, shrunk to `max_side`, and its size in the file."""
    data = photo.tree.read(photo.class_name, photo.file_name)
    checked = convert(data, "original", max_side)
    image = Image.open(io.BytesIO(checked.jpeg or data)).convert("RGB")
    image.info.clear()  # or its EXIF rotation would pass to the output
    return image, checked.source_size


class GivenMasks:
    """A folder laid out like the photos, with a mask under each photo's stem."""

    def __init__(self, folder: Path, photos: list[Photo]) -> None:
        self._folder = folder
        self._masks = {mask.key: mask for mask in find_photos(folder)}
        if not any(photo.key in self._masks for photo in photos):
            raise UsageError(
                f"the masks in {folder} match no photo: they are named like {next(iter(self._masks))}, the photos "
                f"like {photos[0].key}. Give each mask its photo's folders and stem."
            )

    def read(self, photo: Photo, source_size: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
        if (mask := self._masks.get(photo.key)) is None:
            raise BadImage(f"it has no mask in {self._folder}")
        with Image.open(mask.path) as image:
            if image.size != source_size:
                raise BadImage("it is {}×{}, but its mask {} is {}×{}".format(*source_size, mask.path, *image.size))
            inside = _inside(image)
        return np.asarray(Image.fromarray(inside).convert("L").resize(size, Image.Resampling.BILINEAR)) > 127


def _inside(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        if alpha.min() < 255:
            return alpha > 127
    levels = np.atleast_3d(np.asarray(image.convert("RGB") if image.mode in ("P", "LA", "RGBA") else image)).max(axis=2)
    # Black to white may have soft edges or JPEG's noise. Anything else holds labels, of which 0 is the background.
    is_black_to_white = image.format == "JPEG" or (image.mode != "P" and levels.max() == 255)
    return levels > (127 if is_black_to_white else 0)
