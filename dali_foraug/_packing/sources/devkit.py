"""ImageNet's devkit, which labels the photos of `val`."""

import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from ..._labels.labels import Label, read_labels
from ...errors import UsageError
from .tars import GZIPPED, list_tar

DEVKIT_NAME = "ILSVRC2012_devkit_t12.tar.gz"
DEVKIT_NAMES = (DEVKIT_NAME, DEVKIT_NAME.removesuffix(".gz"))  # Safari decompresses downloads
_CLASSES, _TRUTH = "meta.mat", "ilsvrc2012_validation_ground_truth.txt"
_MOST_BYTES = 16 << 20
_MAT_HEADER_BYTES = 136  # the file's header, plus the tag of its one compressed variable


def labels_in(path: Path) -> Iterable[Label]:
    """Reads the labels from a --labels file, which is either the devkit or a CSV file."""
    return _read_devkit(path) if path.name.endswith((".tar", *GZIPPED)) else read_labels(path)


def _read_devkit(path: Path) -> list[Label]:
    files = {
        member.name.rpartition("/")[2].lower(): member.read()
        for member in list_tar(path, read=(_CLASSES, _TRUTH), most=_MOST_BYTES)
        if member.data is not None
    }
    try:
        ids = dict(enumerate(_wordnet_ids(files[_CLASSES]), 1))
        numbers = enumerate(map(int, files[_TRUTH].split()), 1)
        return [Label(f"ILSVRC2012_val_{line:08d}", ids[number], None, line) for line, number in numbers]
    except (KeyError, ValueError, zlib.error):
        raise UsageError(
            f"{path} does not hold ImageNet's labels. Download {DEVKIT_NAME} from image-net.org."
        ) from None


def _wordnet_ids(mat: bytes) -> list[str]:
    """The MATLAB file lists the classes in the order of their numbers, so the ids can be picked out without SciPy."""
    table = zlib.decompressobj().decompress(mat[_MAT_HEADER_BYTES:], _MOST_BYTES)
    # Each id is a separate string, after a tag that gives its type as UTF-8 and its length as 9.
    return [found.decode() for found in re.findall(rb"\x10\0\0\0\x09\0\0\0(n\d{8})", table)]
