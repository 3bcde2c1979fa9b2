"""Tells which labelling tool wrote a file or folder, and pairs its listings with the photos."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from dali_foraug._labels.annotations import files_below, match_to_photos
from dali_foraug._labels.files import Photo, is_image_name, stem_of, suffix_of
from dali_foraug._packing import BadImage
from dali_foraug._support.messages import first_few
from dali_foraug._support.spelling import composed
from dali_foraug.errors import UsageError

from .labelme import read_labelme
from .listings import Listing, read_coco, read_voc
from .yolo import YAML_SUFFIXES, YoloDataSet, open_yolo


class Export(NamedTuple):
    source: Path
    listings: Mapping[str, Listing]  # by `Photo.key`
    declared: Set[str] = frozenset()  # the categories that it names apart from its objects
    yolo: YoloDataSet | None = None

    def listing_of(self, photo: Photo) -> Listing:
        """Raises BadImage if the photo has none that can be used."""
        if (listing := self.listings.get(photo.key)) is None:
            raise BadImage(f"it has no annotation in {self.source}")
        if listing.fault:
            raise BadImage(listing.fault)
        if len(listing.ids) > 1:
            raise BadImage(
                f"the images {first_few(listing.ids)} in {self.source} all have its name. Give them one id if they "
                "are one photo, and else put each one's folders before its name"
            )
        return listing


def read_export(source: Path, photos: Sequence[Photo], for_masks: bool) -> Export | None:
    """Returns None for a folder of mask images. A folder with several forms of annotation is read in its commonest."""
    is_yaml = source.is_file() and source.suffix.lower() in YAML_SUFFIXES
    if source.is_file() and not is_yaml:
        return _read_coco_files(source, [source], photos)
    folder = source.parent if is_yaml else source
    files = list(files_below(folder))
    stems = {stem_of(os.path.basename(photo.path)) for photo in photos}
    named_as_photos = [path for path in files if composed(path.stem) in stems]
    photo_paths = {os.path.abspath(photo.path) for photo in photos}
    images = [path for path in files if is_image_name(path.name) and os.path.abspath(path) not in photo_paths]
    forms = {
        "masks": images if for_masks else [],
        "VOC": [] if for_masks else _with_suffix(files, ".xml"),
        "labelme": _with_suffix(named_as_photos, ".json"),
        "YOLO": _with_suffix(named_as_photos, ".txt"),
    }
    form = "YOLO" if is_yaml else max(forms, key=lambda name: len(forms[name]))
    if not forms[form] and not is_yaml and (coco_files := _with_suffix(files, ".json")):
        return _read_coco_files(source, coco_files, photos)
    if form == "masks":
        return None
    if not forms[form]:
        raise UsageError(
            f"{folder} has no COCO file, and no VOC, YOLO or labelme file that is named as a photo is, such as "
            f"{Path(photos[0].path).stem}.txt. Check the path."
        )
    paths = _pair(forms[form], photos, f"{form} files", folder)
    yolo = open_yolo(source) if form == "YOLO" else None
    read = yolo.read if yolo else read_voc if form == "VOC" else read_labelme
    listings = {key: _listing(read, path) for key, path in paths.items()}
    return Export(source, listings, set(yolo.names.values() if yolo else ()), yolo)


def _with_suffix(files: Iterable[Path], suffix: str) -> list[Path]:
    return [path for path in files if suffix_of(path.name) == suffix]


def _pair(files: Sequence[Path], photos: Sequence[Photo], what: str, folder: Path) -> dict[str, Path]:
    """A file belongs to the photo beside it, or to that in YOLO's parallel folder. Failing both, names decide."""
    by_place = {composed(os.path.splitext(os.path.abspath(path))[0]): path for path in files}
    paired = {}
    for photo in photos:
        place = composed(os.path.splitext(os.path.abspath(photo.path))[0])
        in_labels = f"{os.sep}labels{os.sep}".join(place.rsplit(f"{os.sep}images{os.sep}", 1))
        if path := by_place.get(in_labels) or by_place.get(place):
            paired[photo.key] = path
    if paired:
        return paired
    # train/labels/a.txt names the photo train/a.
    names = {"/".join(step for step in path.relative_to(folder).parts if step != "labels"): path for path in files}
    return match_to_photos(names, photos, what, folder)


def _listing(read: Callable[[Path], Listing], path: Path) -> Listing:
    try:
        return read(path)
    except BadImage as error:  # it fails only its own photo
        return Listing(None, [], fault=str(error))


def _read_coco_files(source: Path, paths: Sequence[Path], photos: Sequence[Photo]) -> Export:
    """A file in a subfolder, such as Roboflow's valid/_annotations.coco.json, lists that subfolder's photos."""
    by_name: dict[str, Listing] = {}
    declared: set[str] = set()
    for path in paths:
        listings, categories = read_coco(path)
        declared |= categories
        folders = path.relative_to(source).parts[:-1]
        for name, listing in listings.items():
            if by_name.setdefault("/".join((*folders, name)), listing) is not listing:
                raise UsageError(f"{path} and another file in {source} both list {name}. Name one COCO file itself.")
    return Export(source, match_to_photos(by_name, photos, "annotations", source), declared)
