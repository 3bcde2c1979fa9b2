"""An image's members in a tar shard, named as WebDataset expects."""

import hashlib
import tarfile

from .keys import encode_name

_BLOCK = tarfile.BLOCKSIZE
END_OF_TAR = bytes(2 * _BLOCK)
# In the order of the members. The mask follows the foreground, so that one read gets both.
_SUFFIXES = {
    "key": "txt",
    "label": "cls",
    "original": "jpg",
    "background": "bg.jpg",
    "foreground": "fg.jpg",
    "mask": "mask",
}


def tar_record(key: str, label: int, parts: dict[str, bytes]) -> tuple[bytes, dict[str, int]]:
    """The members with their headers and padding, and where each one's data starts."""
    contents = {"key": encode_name(key), "label": b"%d" % label, **parts}
    # A hash has no dots and fits any header. Unlike a row number, it does not depend on the shards before.
    name = hashlib.sha256(contents["key"]).hexdigest()[:20]
    pieces: list[bytes] = []
    starts = {}
    for what, suffix in _SUFFIXES.items():
        if data := contents.get(what):
            header = tarfile.TarInfo(f"{name}.{suffix}")  # its defaults hold no time and no owner
            header.size = len(data)
            starts[what] = sum(map(len, pieces)) + _BLOCK
            pieces += [header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % _BLOCK)]
    return b"".join(pieces), starts
