"""Relates the photos' classes to an export's categories, and takes them from it where there are no class folders."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from pathlib import Path
from tempfile import TemporaryDirectory

from dali_foraug._labels.files import Photo, as_class_name, is_image_name, split_in
from dali_foraug._labels.folders import walk
from dali_foraug._packing import BadImage, list_photos
from dali_foraug._support.messages import first_few
from dali_foraug._support.spelling import lookalike_key, lookup_key
from dali_foraug._support.spreadsheet import write_table
from dali_foraug._wordnet.senses import embedded_id, plain_words
from dali_foraug.errors import UsageError

from ..settings import Settings
from .exports import Export, read_export
from .listings import Listing

CLASSES_NAME = "annotated-classes.csv"
NO_CLASS = "(no class)"  # in the key of a photo whose annotation gives it none, or several
_PHOTO_FOLDERS = {"images", "jpegimages", "img", "imgs", "data", "default"}  # where tools keep photos of any class


def categories_by_class(export: Export, photos: Sequence[Photo], category: str | None) -> dict[str, Set[str]]:
    """The categories that count as each class. Raises UsageError for a class that may be any of several.

    They are those with the class's name. If the export never uses that name, as with the breed Bengal and the category
    cat, it is the one category that the class's photos show.
    """
    shown: dict[str, set[str]] = {photo.class_name: set() for photo in photos}
    for photo in photos:
        if listing := export.listings.get(photo.key):
            shown[photo.class_name].update(each.category for each in listing.objects)
    by_spelling = defaultdict(set)
    for name in set(export.declared).union(*shown.values()):
        by_spelling[_spelling(name)].add(name)

    def named(wanted: str) -> set[str]:
        return {
            each
            for name in (wanted, plain_words(wanted), embedded_id(wanted))
            if name
            for each in by_spelling[_spelling(name)]
        }

    if category:
        if not (own := named(category)):
            known = first_few(sorted(set().union(*by_spelling.values())))
            raise UsageError(f"{export.source} has no category {category}. Give --category one of {known}.")
        return dict.fromkeys(shown, own)
    # Another class's exact name separates classes such as "a" and "A".
    categories: dict[str, Set[str]] = {
        name: {each for each in named(name) if each == name or each not in shown} for name in shown
    }
    taken = set().union(*categories.values())
    for name in sorted(shown.keys() - {NO_CLASS}):
        if not categories[name]:
            categories[name] = shown[name] - taken
            if len(categories[name]) > 1:
                raise UsageError(
                    f"{export.source} has no category {name}, and that class's photos show "
                    f"{first_few(sorted(categories[name]))}. Name the object's with --category."
                )
    return categories


def class_of(listing: Listing, category: str | None) -> str:
    """The class of a photo that has no class folder. Raises BadImage unless its objects have exactly one."""
    objects = [each for each in listing.objects if not category or _spelling(each.category) == _spelling(category)]
    if not objects:
        raise BadImage(f"its annotation has no {category or 'object'}, so it has no class")
    if not all(each.is_named for each in objects):
        raise BadImage("one of its objects has no category name, so its class is unknown. Name it")
    names = sorted({each.category for each in objects})
    if len(set(map(lookalike_key, names))) > 1:
        raise BadImage(
            f"its objects are of several classes, {first_few(names)}. Choose one with --category, or give --labels"
        )
    return as_class_name(names[0])


def list_by_annotations(folder: Path, settings: Settings) -> list[Photo] | None:
    """Lists the photos with their annotations' classes. Returns None if they have class folders, or no export."""
    source = settings.masks if settings.boxes is None else settings.boxes
    if source is None or not folder.is_dir():
        return None
    own_split = split_in(Path(os.path.abspath(folder)).name) or "train"
    photos = [
        Photo(split_in(os.path.dirname(name)) or own_split, NO_CLASS, os.path.splitext(name)[0], str(folder / name))
        for name in filter(is_image_name, walk(folder))
    ]
    if not photos or _have_class_folders(photos):
        return None
    if (export := read_export(Path(source), photos, for_masks=settings.boxes is None)) is None:
        return None
    classes, reason = {}, ""
    for photo in photos:
        try:
            classes[photo.path] = class_of(export.listing_of(photo), settings.category)
        except BadImage as error:
            reason = f"{photo.path}: {error}"
    if not classes:
        raise UsageError(f"{folder} has no class folders, and {source} gives no photo a class. The last was {reason}.")
    spellings = {lookalike_key(name): name for name in sorted(set(classes.values()))}  # people type both Cat and cat
    classes = {path: spellings[lookalike_key(name)] for path, name in classes.items()}
    # Listed through a labels file, as `pack` will list them, so that both give each photo the same key.
    any_class = Counter(classes.values()).most_common(1)[0][0]  # a row needs one, and it is taken back below
    splits = {photo.path: (export.yolo and export.yolo.split_of(photo.path)) or photo.split for photo in photos}
    with TemporaryDirectory() as scratch:
        labelled = [Photo(split, classes.get(path, any_class), "", path) for path, split in splits.items()]
        write_classes(labels := Path(scratch, CLASSES_NAME), folder, labelled)
        listed = list_photos(folder, labels)
    with_class = set(map(os.path.abspath, classes))
    return [each if os.path.abspath(each.path) in with_class else each._replace(class_name=NO_CLASS) for each in listed]


def write_classes(path: Path, folder: Path, photos: Sequence[Photo]) -> None:
    """Writes the labels file from which `pack` learns the originals' classes."""
    labelled = (photo for photo in photos if photo.class_name != NO_CLASS)
    rows = ((os.path.relpath(photo.path, folder), photo.class_name, photo.split) for photo in labelled)
    write_table(path, ("file", "class", "split"), rows)


def _have_class_folders(photos: Sequence[Photo]) -> bool:
    """Judged by most training photos, since other splits may be flat, and an export may hold a few plots."""
    judged = [photo for photo in photos if photo.split == "train"] or photos
    folders = Counter(os.path.dirname(photo.stem) for photo in judged)
    in_classes = sum(
        count
        for folder, count in folders.items()
        if any(step and step.lower() not in _PHOTO_FOLDERS and not split_in(step) for step in folder.split("/"))
    )
    return 2 * in_classes >= len(judged)


def _spelling(name: str) -> str:
    return lookup_key(as_class_name(name))
