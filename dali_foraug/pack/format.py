"""The binary layout of a pack, format 1. docs/pack.md describes it in full."""

import numpy as np

FORMAT_VERSION = 1

MANIFEST_NAME = "manifest.json"
WORK_FOLDER_NAME = "unfinished"
PARTS = ("original", "background", "foreground")
MAX_JPEG_SIDE = 65_500

# One stored image: a byte range of a shard. `size` is 0 where the image lacks this part.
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
ROW = np.dtype(
    [
        ("original", PART),
        ("background", PART),
        ("foreground", PART),  # spans the JPEG, the next tar header and the mask, so that one read gets both
        ("foreground_jpeg_size", "<u4"),  # the range's first bytes
        ("mask_size", "<u4"),  # the range's last bytes
        ("label", "<u4"),
        ("ratio", "<f4"),  # the foreground's summed alpha (0 to 1) over its background's area
        ("mean_alpha", "<f4"),  # over the foreground's box, 0 to 1
        ("reserved", "<u4"),
    ]
)


def index_name(split: str) -> str:
    return f"{split}-index.npy"


def keys_name(split: str) -> str:
    return f"{split}-keys.bin"


def shard_name(split: str, number: int) -> str:
    return f"{split}-{number:06d}.tar"
