"""Lists a folder's labelled photos under the names that `pack` gives them."""

from pathlib import Path

from ..._labels.files import Photo
from ...errors import UsageError
from ..sources.detect import find_source
from ..sources.files import location
from ..sources.image_folder import FolderSource
from .catalogue import make_catalogue


def list_photos(folder: Path, labels: Path | None = None) -> list[Photo]:
    """The photos of an ImageFolder, or of any folder with a labels file, by split, class and stem."""
    source = find_source(folder, labels)
    if source.has_pairs:
        raise UsageError(f"{folder} holds foregrounds and backgrounds already. Give the folder of whole photos.")
    if not isinstance(source, FolderSource):
        raise UsageError(
            f"{folder} holds {source.layout}. Give a folder with each photo in a file of its own, in class folders or "
            "with --labels."
        )
    return [
        Photo(split.name, image.class_name, image.stem, location(image.files["original"]))
        for split in make_catalogue(source, partial=True).splits  # a later run can cut the rest, and `pack` insists
        for image in split
    ]
