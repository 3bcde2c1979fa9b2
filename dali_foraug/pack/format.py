"""The binary layout of a pack. docs/format.md describes it in full."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 2

MANIFEST_NAME = "manifest.json"
WORK_FOLDER_NAME = "unfinished"
PARTS = ("original", "background", "foreground")
MAX_JPEG_SIDE = 65_500
TAR_BLOCK = 512

# One stored image: a byte range of a shard. `size` is 0 where the image lacks this part. The range spans the tar
# members of the JPEG, of its seek table (from format 2 on) and of a foreground's mask, so that one read gets them all.
PART = np.dtype(
    [
        ("offset", "<u8"),
        ("shard", "<u4"),
        ("size", "<u4"),
        ("checksum", "<u4"),  # Adler-32 of the range: quick enough to check at every read
        ("height", "<u2"),
        ("width", "<u2"),
    ]
)

# One row of a split's index. Rows with a foreground or an original come first, by label and then by stem;
# these are the split's images. Lone backgrounds follow, in the same order.
_FORMAT_1_FIELDS = [
    ("original", PART),
    ("background", PART),
    ("foreground", PART),
    ("foreground_jpeg_size", "<u4"),  # the JPEG is at the start of the range
    ("mask_size", "<u4"),  # the mask is at the end of the range
    ("label", "<u4"),
    ("ratio", "<f4"),  # the foreground's summed alpha (0 to 1) over its background's area
    ("mean_alpha", "<f4"),  # over the foreground's box, 0 to 1
    ("reserved", "<u4"),
]
ROW = np.dtype([*_FORMAT_1_FIELDS, ("original_jpeg_size", "<u4"), ("background_jpeg_size", "<u4")])
ROW_BY_FORMAT = {1: np.dtype(_FORMAT_1_FIELDS), 2: ROW}

# The start of a seek table. It mirrors SeekHeader in kernels/table.h, which explains the fields.
SEEK_HEADER = np.dtype(
    [("size", "<u2", 2), ("subsampled", "<u2", 2), ("components", "<u2"), ("restart_interval", "<u2")]
    + [(name, "<u4", 3) for name in ("quantisers", "dc", "ac")]
)


def jpeg_sizes(rows: Any, part: str) -> Any:
    """Returns the size of the JPEG at the start of each row's range. In format 1, a photo's range is all JPEG."""
    field = f"{part}_jpeg_size"
    return rows[field] if field in rows.dtype.names else rows[part]["size"]


def seek_table_start(jpeg_size: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns the seek table's offset from the JPEG's start, past the JPEG's padding and the next tar header."""
    return (jpeg_size + 2 * TAR_BLOCK - 1) & -TAR_BLOCK


def index_name(split: str) -> str:
    return f"{split}-index.npy"


def keys_name(split: str) -> str:
    return f"{split}-keys.bin"


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:06d}.tar"
