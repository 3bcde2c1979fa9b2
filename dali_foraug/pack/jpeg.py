"""Tells the JPEGs that every decoder reads alike from those that need re-encoding."""

import re

_BASELINE_FRAME, _HUFFMAN_TABLES, _SCAN, _QUANTISATION_TABLES, _RESTART_INTERVAL = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_ADOBE, _COMMENT = 0xEE, 0xFE
_HARMLESS = {_HUFFMAN_TABLES, _QUANTISATION_TABLES, _RESTART_INTERVAL, _COMMENT, *range(0xE0, 0xF0)}
_MARKER_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")


def is_plain_jpeg(data: bytes) -> bool:
    """Whether it is one baseline scan of grey, or of YCbCr in 4:4:4, 4:2:2 or 4:2:0, with nothing after its end."""
    segments: dict[int, bytes] = {}
    position = 2
    while _SCAN not in segments:
        head = data[position : position + 4]
        if len(head) < 4 or head[0] != 0xFF or head[1] not in (_BASELINE_FRAME, _SCAN, *_HARMLESS):
            return False
        end = position + 2 + int.from_bytes(head[2:], "big")
        segments[head[1]] = data[position + 4 : end]
        position = end
    frame, scan = segments.get(_BASELINE_FRAME, b""), segments[_SCAN]
    components, sampling = frame[6::3], frame[7::3]
    marker = _MARKER_AFTER_SCAN.search(data, position)
    return (
        frame[:1] == b"\x08"
        and components in (b"\1", b"\1\2\3")
        and sampling in (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
        and scan[1:-3:2] == components
        and scan[-3:] == b"\0\x3f\0"
        and _HUFFMAN_TABLES in segments  # frames cut from Motion JPEG leave them out
        and (len(components) == 1 or segments.get(_ADOBE, b"")[11:12] in (b"", b"\1"))
        and marker is not None
        and data[marker.start() :] == b"\xff\xd9"
    )
