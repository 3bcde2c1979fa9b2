"""An image's members in a tar shard, named as WebDataset expects."""

import hashlib

from ...pack.format import TAR_BLOCK
from ...pack.keys import encode_name

END_OF_TAR = bytes(2 * TAR_BLOCK)
# In the order of the archive members. A JPEG's seek table and mask follow it, so that one read gets them all.
_SUFFIXES = {
    "key": "txt",
    "label": "cls",
    "original": "jpg",
    "original_seek_table": "seek",
    "background": "bg.jpg",
    "background_seek_table": "bg.seek",
    "foreground": "fg.jpg",
    "foreground_seek_table": "fg.seek",
    "mask": "mask",
}


def tar_record(key: str, label: int, parts: dict[str, bytes]) -> tuple[bytes, dict[str, int]]:
    """Returns an image's archive members with their headers and padding, and the offset of each member's data."""
    contents = {"key": encode_name(key), "label": b"%d" % label, **parts}
    # A hash has no dots and fits any header. Unlike a row number, it does not depend on the shards before.
    name = hashlib.sha256(contents["key"]).hexdigest()[:20]
    pieces: list[bytes] = []
    starts = {}
    for what, suffix in _SUFFIXES.items():
        if data := contents.get(what):
            starts[what] = sum(map(len, pieces)) + TAR_BLOCK
            pieces += [_header(f"{name}.{suffix}", len(data)), data, bytes(-len(data) % TAR_BLOCK)]
    return b"".join(pieces), starts


def _header(name: str, size: int) -> bytes:
    """Builds a ustar header with no time or owner. tarfile is ten times slower, and only one thread writes shards."""
    before = b"0000644\0" + b"0000000\0" * 2 + b"%011o\0" % size + b"00000000000\0"
    after = b"0" + bytes(100) + b"ustar\x0000"
    checksum = sum(name.encode() + before + b" " * 8 + after)
    return (name.encode().ljust(100, b"\0") + before + b"%06o\0 " % checksum + after).ljust(TAR_BLOCK, b"\0")
