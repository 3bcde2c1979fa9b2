"""Annotations that list each photo's objects by category: COCO's JSON and VOC's XML."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from dali_foraug.errors import UsageError, require
from dali_foraug.messages import first_few
from dali_foraug.names.annotations import files_below, match_to_photos
from dali_foraug.names.photo import Photo
from dali_foraug.names.senses import embedded_id, plain_words
from dali_foraug.names.spelling import as_typed
from dali_foraug.packing import BadImage

from .masks import resize
from .photos import ReadPhoto

log = logging.getLogger("dali_foraug")


class _Object(NamedTuple):
    category: str
    box: Sequence[float] | None  # left, top, right and bottom
    segmentation: Any = None


class _Listing(NamedTuple):
    size: tuple[int, int] | None
    objects: list[_Object]


class _ListedObjects:
    """Picks a photo's own objects: those of its class, or of `category`, or all if they are of one other category."""

    def __init__(self, source: Path, photos: Sequence[Photo], category: str | None, what: str) -> None:
        self._source = source
        self._category = category
        self._classes = {name for class_name in {photo.class_name for photo in photos} for name in _names(class_name)}
        self._listings: dict[str, _Listing] | dict[str, Path]
        if source.is_dir():
            files = {
                str(path.relative_to(source)): path for path in files_below(source) if path.suffix.lower() == ".xml"
            }
            self._listings = match_to_photos(files, photos, "VOC files", source)
        else:
            self._listings = match_to_photos(_read_coco(source), photos, what, source)
        self._told: set[tuple[str, str]] = set()

    def _own_objects(self, photo: ReadPhoto) -> list[_Object]:
        if (listing := self._listings.get(photo.source.key)) is None:
            raise BadImage(f"it has no annotation in {self._source}")
        size, objects = _read_voc(listing) if isinstance(listing, Path) else listing
        photo.check_annotation(f"its annotation in {self._source}", size)
        wanted = self._category or photo.source.class_name
        names = _names(wanted)
        if own := [each for each in objects if as_typed(each.category) in names]:
            return own
        found = sorted({each.category for each in objects})
        if len(found) > 1 or (found and (self._category or as_typed(found[0]) in self._classes)):
            raise BadImage(f"its objects are {first_few(found)}, and none is {wanted}. Name theirs with --category")
        if found and (wanted, found[0]) not in self._told:
            self._told.add((wanted, found[0]))
            log.warning("%s: taking the objects that %s calls %s", wanted, self._source, found[0])
        return objects


class GivenBoxes(_ListedObjects):
    """A COCO file, or a folder of VOC files."""

    def __init__(self, source: Path, photos: Sequence[Photo], category: str | None) -> None:
        super().__init__(source, photos, category, "boxes")

    def read(self, photo: ReadPhoto) -> np.ndarray | None:
        """N×4 corners in the shrunk photo, or None if it has no box."""
        boxes = np.array([each.box for each in self._own_objects(photo) if each.box], float).reshape(-1, 4)
        if not len(boxes):
            return None
        boxes = boxes.clip(0, np.tile(photo.full_size, 2))
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2] > 1).all(axis=1)]
        if not len(boxes):
            raise BadImage(f"none of its boxes in {self._source} covers more than a pixel. Give boxes in pixels")
        return boxes * np.tile(np.divide(photo.image.size, photo.full_size), 2)


class CocoMasks(_ListedObjects):
    def __init__(self, source: Path, photos: Sequence[Photo], category: str | None) -> None:
        super().__init__(source, photos, category, "masks")
        self._coco = require("pycocotools.mask", "segment")
        if not any(
            each.segmentation for own in self._listings.values() if isinstance(own, _Listing) for each in own.objects
        ):
            raise UsageError(f"{source} has no segmentations of these photos. If it has boxes, give it to --boxes.")

    def read(self, photo: ReadPhoto) -> np.ndarray:
        width, height = photo.full_size
        mask = np.zeros((height, width), bool)
        for each in self._own_objects(photo):
            try:
                for runs in self._runs(each.segmentation or [], height, width):
                    mask |= self._coco.decode(runs).astype(bool)
            except (ValueError, TypeError, KeyError, OverflowError) as error:
                raise BadImage(f"its segmentation in {self._source} is damaged ({error})") from None
        return resize(mask, photo.image.size)

    def _runs(self, segmentation: Any, height: int, width: int) -> list[Any]:
        """pycocotools trusts the sizes that it is given, and allocates by them."""
        if isinstance(segmentation, dict):
            if segmentation["size"] != [height, width]:
                raise ValueError(f"its size is {segmentation['size']}, not {[height, width]}")
            if isinstance(segmentation["counts"], str):
                return [segmentation]
            if min(segmentation["counts"]) < 0 or sum(segmentation["counts"]) != height * width:
                raise ValueError("its runs do not add up to the photo")
            return [self._coco.frPyObjects(segmentation, height, width)]
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]  # four numbers would pass for a box
        if not all(abs(number) <= 10 * max(height, width) for polygon in polygons for number in polygon):
            raise ValueError("a corner lies far outside the photo")
        return self._coco.frPyObjects(polygons, height, width) if polygons else []


def _names(class_name: str) -> set[str]:
    return {as_typed(name) for name in (class_name, plain_words(class_name), embedded_id(class_name)) if name}


def _read_coco(path: Path) -> dict[str, _Listing]:
    try:
        coco = json.loads(path.read_bytes())
        categories = {str(category["id"]): str(category["name"]) for category in coco.get("categories", [])}
        by_name: dict[str, _Listing] = {}
        by_id = {}
        for image in coco["images"]:
            size = (int(image["width"]), int(image["height"])) if image.get("width") else None
            by_id[str(image["id"])] = by_name.setdefault(str(image["file_name"]), _Listing(size, []))
        for annotation in coco["annotations"]:
            box = None
            is_crowd = int(annotation.get("iscrowd") or 0)  # some exporters write numbers as text
            if annotation.get("bbox") and not is_crowd:  # SAM would find one object in a crowd's box
                left, top, width, height = map(float, annotation["bbox"])
                box = (left, top, left + width, top + height)
            category_id = str(annotation.get("category_id"))
            category = categories.get(category_id, category_id)
            by_id[str(annotation["image_id"])].objects.append(_Object(category, box, annotation.get("segmentation")))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(
            f"{path} is not a COCO file ({cause}). Give COCO's JSON, or a folder of masks or VOC files."
        ) from None
    return by_name


def _read_voc(path: Path) -> _Listing:
    try:
        root = ElementTree.parse(path).getroot()
        width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        objects = []
        for each in root.findall("object"):
            corners = [float(each.findtext(f"bndbox/{name}", "")) for name in ("xmin", "ymin", "xmax", "ymax")]
            # VOC counts pixels from 1, and includes the last.
            objects.append(_Object(each.findtext("name", "").strip(), (corners[0] - 1, corners[1] - 1, *corners[2:])))
    except (OSError, ElementTree.ParseError, ValueError) as error:
        raise BadImage(f"its annotation {path} is not a VOC file ({error})") from None
    return _Listing((width, height) if width and height else None, objects)
