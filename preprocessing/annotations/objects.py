"""Masks and boxes from the objects that COCO, VOC, YOLO or labelme files list for each photo."""

from collections.abc import Sequence

import numpy as np

from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage
from dali_foraug._support.messages import first_few, first_line
from dali_foraug.errors import UsageError, require

from ..masks import resize
from ..photos import ReadPhoto
from .classes import NO_CLASS, categories_by_class, class_of
from .exports import Export
from .labelme import Shape, painted_mask
from .listings import ListedObject
from .outlines import has_outline, united_mask

_MOST_BOXES = 1000  # in one photo: SAM makes masks of the whole photo for each


class _ListedObjects:
    """Picks the objects of a photo's class, or of `category`."""

    def __init__(self, export: Export, photos: Sequence[Photo], category: str | None) -> None:
        self._export = export
        self._source = export.source
        self._category = category
        self._categories = categories_by_class(export, photos, category)
        self.keys = export.listings.keys()

    def _own_objects(self, photo: ReadPhoto) -> list[ListedObject]:
        """In the whole photo's pixels."""
        listing = self._export.listing_of(photo.source)
        if photo.source.class_name == NO_CLASS:
            class_of(listing, self._category)  # raises the reason
        if listing.is_upright and not photo.sideways:
            photo = photo._replace(is_chosen=True)
        photo.check_annotation(f"its annotation in {self._source}", listing.size)
        wanted, categories = self._category or photo.source.class_name, self._categories[photo.source.class_name]
        own = [each for each in listing.objects if each.category in categories]
        if own and any(not each.is_named and each.category not in categories for each in listing.objects):
            raise BadImage(f"one of its objects in {self._source} has no category name, so may be {wanted}. Name it")
        if listing.objects and not own:
            found = first_few(sorted({each.category for each in listing.objects}))
            raise BadImage(f"its objects are {found}, and none is {wanted}. Mend that, or name theirs with --category")
        return [_in_pixels(each, photo.full_size) for each in own] if listing.in_shares else own


class GivenBoxes(_ListedObjects):
    def read(self, photo: ReadPhoto) -> np.ndarray | None:
        """Returns N×4 box corners in the shrunk photo's pixels, or None if the photo has no box."""
        own = self._own_objects(photo)
        if not own:
            return None
        if any(each.is_crowd for each in own):  # SAM would find one object in a crowd's box
            raise BadImage(f"it has a crowd in {self._source}, which would stay in the background. --masks takes it")
        if not all(each.box for each in own):
            raise BadImage(f"one of its objects in {self._source} has no box. Add it, or give the file to --masks")
        if len(own) > _MOST_BOXES:
            raise BadImage(f"its boxes in {self._source} are past the limit of {_MOST_BOXES:,}. Give masks instead")
        boxes = np.array([each.box for each in own], float).clip(0, np.tile(photo.full_size, 2))
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2] > 1).all(axis=1)]  # the others are stray clicks
        if not len(boxes):
            raise BadImage(f"none of its boxes in {self._source} covers more than a pixel. Give boxes in pixels")
        return boxes * np.tile(np.divide(photo.image.size, photo.full_size), 2)


class GivenOutlines(_ListedObjects):
    def __init__(self, export: Export, photos: Sequence[Photo], category: str | None) -> None:
        super().__init__(export, photos, category)
        require("pycocotools.mask", "segment")
        objects = [each for listing in export.listings.values() for each in listing.objects]
        if objects and not any(each.segmentation for each in objects):
            raise UsageError(f"{export.source} has no outlines of these photos. If it has boxes, give it to --boxes.")

    def read(self, photo: ReadPhoto) -> np.ndarray:
        own = self._own_objects(photo)
        try:
            outlines = [each.segmentation for each in own if _is_outlined(each)]
            if not all(_is_speck(each) or _is_outlined(each) for each in own):
                raise BadImage(
                    f"one of its objects in {self._source} has no outline, and would stay in the background. Outline "
                    "it, or give the file to --boxes"
                )
            unite = painted_mask if outlines and isinstance(outlines[0], Shape) else united_mask
            mask = unite(outlines, *photo.full_size[::-1])
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise BadImage(f"its segmentation in {self._source} is damaged ({cause})") from None
        return resize(mask, photo.image.size)


def _in_pixels(listed: ListedObject, size: tuple[int, int]) -> ListedObject:
    def scaled(corners: Sequence[float]) -> list[float]:
        return [share * size[place % 2] for place, share in enumerate(corners)]

    return listed._replace(box=scaled(listed.box or ()), segmentation=scaled(listed.segmentation or ()))


def _is_outlined(listed: ListedObject) -> bool:
    return isinstance(listed.segmentation, Shape) or has_outline(listed.segmentation)


def _is_speck(listed: ListedObject) -> bool:
    """A stray click in a labelling tool leaves a polygon of one or two corners, in a box with no area."""
    if not (listed.segmentation and listed.box):
        return False
    left, top, right, bottom = listed.box
    return min(right - left, bottom - top) <= 1
