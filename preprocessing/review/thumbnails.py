"""Thumbnails for photos that a browser cannot show, or would show in another orientation than the cut-out."""

from collections.abc import Iterable, Mapping

from tqdm import tqdm

from dali_foraug._cutouts.journal import Entry
from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage

from ..output import Output, encode, thumbnail_path
from ..photos import read_photo

_SIDE = 384
_TURNED_BY_BROWSERS = (".jpg", ".jpeg")
_SHOWN_BY_BROWSERS = (*_TURNED_BY_BROWSERS, ".png", ".webp", ".gif", ".bmp")


def needs_thumbnail(photo: Photo, entry: Entry | None, upright: bool) -> bool:
    """Decides from the journal and the file name, since opening every photo would be too slow for a shard.

    A local page cannot stop a browser from applying a JPEG's EXIF rotation, nor rely on that for other formats.
    """
    if entry is None or (entry.content and not entry.size):  # it was never decoded
        return False
    is_shown = photo.path.lower().endswith(_TURNED_BY_BROWSERS if upright else _SHOWN_BY_BROWSERS)
    return not is_shown or entry.sideways is not False  # output version 1 did not record `sideways`


def write_thumbnails(
    output: Output, photos: Iterable[Photo], entries: Mapping[str, Entry], upright: bool, progress: bool
) -> None:
    """Writes the thumbnails that are needed and do not exist yet."""
    needed = [photo for photo in photos if needs_thumbnail(photo, entries.get(photo.key), upright)]
    present = output.thumbnail_keys() if needed else set()
    missing = [photo for photo in needed if photo.key not in present]
    for photo in tqdm(missing, desc="thumbnails", unit="photo", delay=2, disable=not progress):
        try:
            image = read_photo(photo, _SIDE, upright and entries[photo.key].sideways is False).image
        except BadImage:
            continue  # the page says that the photo cannot be shown
        output.write(thumbnail_path(output.path, photo.key), encode(image, "JPEG", quality=85))
