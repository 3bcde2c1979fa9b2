"""Builds packs. `writer` takes a source through four stages: `sources`, `catalogue`, `conversion` and `output`.

Users get `write_pack` and `verify_pack` from `dali_foraug.pack`. The rest of the project may import only the names
below, which list and read photos exactly as the `pack` command does.
"""

from typing import TYPE_CHECKING

from .._support.lazy import lazy_getattr
from .image_files import BadImage, decode_photo, exif_turn, opened, read_file

if TYPE_CHECKING:
    from .catalogue.catalogue import make_catalogue
    from .catalogue.photo_list import list_photos
    from .sources.detect import find_originals, find_source

__all__ = ["BadImage", "decode_photo", "exif_turn", "opened", "read_file"]
__all__ += ["find_originals", "find_source", "list_photos", "make_catalogue"]

# Imported lazily, because every worker process imports this package and needs none of these names.
__getattr__ = lazy_getattr(
    __name__,
    find_originals=".sources.detect",
    find_source=".sources.detect",
    list_photos=".catalogue.photo_list",
    make_catalogue=".catalogue.catalogue",
)
