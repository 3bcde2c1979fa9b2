"""Masks and boxes from the objects that a COCO file or a folder of VOC files lists for each photo."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dali_foraug._labels.annotations import files_below, match_to_photos
from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage
from dali_foraug._support.messages import first_few, first_line
from dali_foraug._support.spelling import lookup_key
from dali_foraug._wordnet.senses import embedded_id, plain_words
from dali_foraug.errors import UsageError, require

from ..masks import resize
from ..photos import ReadPhoto
from .listings import ListedObject, Listing, read_coco, read_voc
from .outlines import has_outline, united_mask

log = logging.getLogger("dali_foraug")

_MOST_BOXES = 1000  # in one photo: SAM makes masks of the whole photo for each


class _ListedObjects:
    """Picks the objects of a photo's class or of `category`, or else all objects if they share one category."""

    def __init__(self, source: Path, photos: Sequence[Photo], category: str | None, what: str) -> None:
        self._source = source
        self._category = category
        self._classes = {photo.class_name for photo in photos}
        self._spellings = {name for class_name in self._classes for name in _names(class_name)}
        self._listings: dict[str, Listing] | dict[str, Path]
        if source.is_dir():
            files = {
                str(path.relative_to(source)): path for path in files_below(source) if path.suffix.lower() == ".xml"
            }
            self._listings = match_to_photos(files, photos, "VOC files", source)
        else:
            self._listings = match_to_photos(read_coco(source), photos, what, source)
        self.keys = self._listings.keys()
        self._told: set[tuple[str, str]] = set()

    def _own_objects(self, photo: ReadPhoto) -> list[ListedObject]:
        if (listing := self._listings.get(photo.source.key)) is None:
            raise BadImage(f"it has no annotation in {self._source}")
        size, objects, ids = read_voc(listing) if isinstance(listing, Path) else listing
        if len(ids) > 1:
            raise BadImage(
                f"the images {first_few(ids)} in {self._source} all have its name. Give them one id if they are one "
                "photo, and else put each one's folders before its name"
            )
        photo.check_annotation(f"its annotation in {self._source}", size)
        wanted = self._category or photo.source.class_name
        names = _names(wanted)
        own = [each for each in objects if lookup_key(each.category) in names and not self._is_other(each, wanted)]
        taken = {each.category for each in own or objects}
        if own and any(not each.is_named and each.category not in taken for each in objects):
            raise BadImage(f"one of its objects in {self._source} has no category name, so may be {wanted}. Name it")
        found = first_few(sorted(taken))
        if taken and not own and (len(taken) > 1 or self._category or lookup_key(found) in self._spellings):
            raise BadImage(f"its objects are {found}, and none is {wanted}. Name theirs with --category")
        if len(taken) > bool(own) and (wanted, found) not in self._told:
            self._told.add((wanted, found))
            log.warning("%s: taking the objects that %s calls %s", wanted, self._source, found)
        return own or objects

    def _is_other(self, listed: ListedObject, wanted: str) -> bool:
        """Whether the category is exactly another class's name, which separates classes such as "a" and "A"."""
        return not self._category and listed.category != wanted and listed.category in self._classes


class GivenBoxes(_ListedObjects):
    """A COCO file, or a folder of VOC files."""

    def __init__(self, source: Path, photos: Sequence[Photo], category: str | None) -> None:
        super().__init__(source, photos, category, "boxes")

    def read(self, photo: ReadPhoto) -> np.ndarray | None:
        """Returns N×4 box corners in the shrunk photo's pixels, or None if the photo has no box."""
        own = self._own_objects(photo)
        singles = [each for each in own if not each.is_crowd]  # SAM would find one object in a crowd's box
        if not all(each.box for each in singles):
            raise BadImage(f"one of its objects in {self._source} has no box. Add it, or give the file to --masks")
        if len(singles) > _MOST_BOXES:
            raise BadImage(f"its boxes in {self._source} are past the limit of {_MOST_BOXES:,}. Give masks instead")
        if len(singles) < len(own):
            log.warning("%s: a crowd in %s stays in the background. --masks takes it.", photo.source.path, self._source)
        if not singles:
            return None
        boxes = np.array([each.box for each in singles], float).clip(0, np.tile(photo.full_size, 2))
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2] > 1).all(axis=1)]
        if not len(boxes):
            raise BadImage(f"none of its boxes in {self._source} covers more than a pixel. Give boxes in pixels")
        if len(boxes) < len(singles):
            log.warning(
                "%s: leaving out %d of its boxes in %s, which are at most a pixel wide or high within the photo",
                *(photo.source.path, len(singles) - len(boxes), self._source),
            )
        return boxes * np.tile(np.divide(photo.image.size, photo.full_size), 2)


class CocoMasks(_ListedObjects):
    def __init__(self, source: Path, photos: Sequence[Photo], category: str | None) -> None:
        super().__init__(source, photos, category, "masks")
        require("pycocotools.mask", "segment")
        if not any(
            each.segmentation for own in self._listings.values() if isinstance(own, Listing) for each in own.objects
        ):
            raise UsageError(f"{source} has no segmentations of these photos. If it has boxes, give it to --boxes.")

    def read(self, photo: ReadPhoto) -> np.ndarray:
        own = self._own_objects(photo)
        try:
            outlines = [each.segmentation for each in own if has_outline(each.segmentation)]
            if not all(_is_speck(each) or has_outline(each.segmentation) for each in own):
                raise BadImage(
                    f"one of its objects in {self._source} has no outline, and would stay in the background. Outline "
                    "it, or give the file to --boxes"
                )
            mask = united_mask(outlines, *photo.full_size[::-1])
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise BadImage(f"its segmentation in {self._source} is damaged ({cause})") from None
        if len(outlines) < len(own):
            log.warning(
                "%s: leaving out %d of its objects in %s, which have no outline and are at most a pixel wide or high",
                *(photo.source.path, len(own) - len(outlines), self._source),
            )
        return resize(mask, photo.image.size)


def _is_speck(listed: ListedObject) -> bool:
    """A stray click in a labelling tool leaves a polygon of one or two corners, in a box with no area."""
    if not (listed.segmentation and listed.box):
        return False
    left, top, right, bottom = listed.box
    return min(right - left, bottom - top) <= 1


def _names(class_name: str) -> set[str]:
    return {lookup_key(name) for name in (class_name, plain_words(class_name), embedded_id(class_name)) if name}
