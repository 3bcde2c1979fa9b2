"""What an annotation lists for a photo, and the readers of COCO's JSON and VOC's XML."""

import json
import math
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from dali_foraug._packing import BadImage, read_file
from dali_foraug._support.messages import first_line
from dali_foraug.errors import UsageError

_MOST_COCO_BYTES = 8 << 30  # COCO's own largest file has under half a GiB
_LONGEST_FILE_NAME = 4096
_COCO_REMEDY = "Give COCO's JSON, or a folder of masks or VOC files."


class ListedObject(NamedTuple):
    category: str  # the category's id if the file gives no name
    is_named: bool
    box: Sequence[float] | None  # left, top, right and bottom
    segmentation: Any = None
    is_crowd: bool = False


class Listing(NamedTuple):
    size: tuple[int, int] | None
    objects: list[ListedObject]
    ids: Sequence[str] = ()  # ids of the COCO images that have this file name
    in_shares: bool = False  # whether coordinates are shares of the photo's width and height
    is_upright: bool = False  # whether its tool is known to show photos as their EXIF data turns them
    fault: str | None = None  # why the annotation cannot be used


def bounds(corners: Sequence[float]) -> tuple[float, float, float, float]:
    """The box round the corners x1, y1, x2, y2, ..."""
    return min(corners[::2]), min(corners[1::2]), max(corners[::2]), max(corners[1::2])


def _turned(box: Sequence[float], radians: float) -> Sequence[float]:
    """The upright box round one that is rotated about its centre. SAM takes no other kind."""
    if not radians:
        return box
    left, top, right, bottom = box
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    return centred_box(x, y, width * cos + height * sin, width * sin + height * cos)


def centred_box(x: float, y: float, width: float, height: float) -> tuple[float, float, float, float]:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


class _Ambiguous(Exception):
    pass


def read_coco(path: Path) -> tuple[dict[str, Listing], set[str]]:
    """Returns each image's listing by file name, and all categories' names. Raises UsageError for an unusable file."""
    try:
        if path.stat().st_size > _MOST_COCO_BYTES:
            raise UsageError(f"{path} is past the limit of {_MOST_COCO_BYTES >> 30} GiB. Split it, and run each part.")
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        return _listings(json.loads(data, object_pairs_hook=_fields))
    except _Ambiguous as error:
        raise UsageError(f"{path} {error}.") from None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(f"{path} is not a COCO file ({cause}). {_COCO_REMEDY}") from None


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        if any(value != fields[each] for each, value in pairs):
            raise _Ambiguous(f"has the field {reprlib.repr(name)} twice in one object. Keep one")
    return fields


def _by_id(kind: str, entries: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for number, entry in entries:
        if (first := found.setdefault(str(number), entry)) != entry:
            both = f"{reprlib.repr(number)} to two {kind}, {reprlib.repr(first)} and {reprlib.repr(entry)}"
            raise _Ambiguous(f"gives the id {both}. Give each an id of its own")
    return found


def _listings(coco: Any) -> tuple[dict[str, Listing], set[str]]:
    categories = _by_id("categories", ((each["id"], str(each["name"])) for each in coco.get("categories", [])))
    by_name: dict[str, Listing] = {}
    ids: dict[str, list[str]] = {}
    by_id = {}
    for number, (name, size) in _by_id("images", ((each["id"], _image(each)) for each in coco["images"])).items():
        ids.setdefault(name, []).append(number)
        by_id[number] = by_name.setdefault(name, Listing(size, [], ids[name]))
    for annotation in coco["annotations"]:
        box: Sequence[float] | None = None
        is_crowd = bool(int(annotation.get("iscrowd") or 0))  # some exporters write numbers as text
        if annotation.get("bbox") and not is_crowd:
            left, top, width, height = map(float, annotation["bbox"])
            box = (left, top, left + width, top + height)
            # CVAT writes a box as it was before it was rotated. An outline's box is that of the finished outline.
            if not annotation.get("segmentation") and isinstance(attributes := annotation.get("attributes"), dict):
                box = _turned(box, math.radians(float(attributes.get("rotation") or 0)))
        if (listing := by_id.get(str(annotation["image_id"]))) is None:
            raise ValueError(f"no image has the id {reprlib.repr(annotation['image_id'])}, which an annotation names")
        number = str(annotation.get("category_id"))
        is_named = number in categories or (not categories and "category_id" in annotation)
        category = categories.get(number, number)
        listing.objects.append(ListedObject(category, is_named, box, annotation.get("segmentation"), is_crowd))
    return by_name, set(categories.values())


def _image(image: Any) -> tuple[str, tuple[int, int] | None]:
    if len(name := str(image["file_name"])) > _LONGEST_FILE_NAME:
        raise ValueError(f"a file's name is past the limit of {_LONGEST_FILE_NAME:,} characters")
    return name, (int(image["width"]), int(image["height"])) if image.get("width") else None


def read_voc(path: Path) -> Listing:
    """Raises BadImage if the file is not a valid VOC annotation."""
    try:
        data = read_file(path)
        if b"<!ENTITY" in data.replace(b"\0", b""):  # in UTF-16 too
            raise ValueError("it declares entities, which can expand without end")
        root = ElementTree.fromstring(data)
        width, height = (int(float(_text(root, f"size/{side}") or 0)) for side in ("width", "height"))
        named = ((_text(each, "name"), _voc_box(each)) for each in root.findall("object"))
        objects = [ListedObject(name, bool(name), box) for name, box in named]
    except (BadImage, ElementTree.ParseError, ValueError, OverflowError, LookupError) as error:
        raise BadImage(f"its annotation {path} is not a VOC file ({first_line(error)})") from None
    return Listing((width, height) if width and height else None, objects)


def _voc_box(listed: ElementTree.Element) -> Sequence[float]:
    if listed.find("robndbox/cx") is not None:  # roLabelImg's
        *box, radians = (float(_text(listed, f"robndbox/{name}")) for name in ("cx", "cy", "w", "h", "angle"))
        return _turned(centred_box(*box), radians)
    left, top, right, bottom = (float(_text(listed, f"bndbox/{end}")) for end in ("xmin", "ymin", "xmax", "ymax"))
    degrees = float(_text(listed, "attributes/attribute[name='rotation']/value") or 0)  # CVAT's
    # VOC's coordinates start at 1, and a box includes its last pixel.
    return _turned((left - 1, top - 1, right, bottom), math.radians(degrees))


def _text(element: ElementTree.Element, path: str) -> str:
    if len(texts := {(each.text or "").strip() for each in element.findall(path)}) > 1:
        raise ValueError(f"one <{element.tag}> has {len(texts)} values of {path}")
    return texts.pop() if texts else ""
