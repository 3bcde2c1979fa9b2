"""Recognises "plain" JPEGs, which all decoders read alike and which need no re-encoding, and builds seek tables."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._support.library import library
from ...pack.format import SEEK_HEADER

_BASELINE_FRAME, _HUFFMAN_TABLES, _SCAN, _QUANTISATION_TABLES, _RESTART_INTERVAL = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_JFIF, _ADOBE, _COMMENT = 0xE0, 0xEE, 0xFE
_PASSED_OVER = {_COMMENT, *range(0xE0, 0xF0)}
# The two segments that say how to read the colours. Each has a fixed size, unless it also holds a thumbnail.
_COLOUR_SEGMENTS = {_JFIF: re.compile(rb"JFIF\0.{9}", re.DOTALL), _ADOBE: re.compile(rb"Adobe.{7}", re.DOTALL)}
# Whether chroma is subsampled along y and x, by the components' sampling factors: grey, 4:4:4, 4:2:2 and 4:2:0.
_SUBSAMPLED = {b"\x11": (0, 0), b"\x11\x11\x11": (0, 0), b"\x21\x11\x11": (0, 1), b"\x22\x11\x11": (1, 1)}
_AC_TABLE = 0x10
_MARKER_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
_START, _END = b"\xff\xd8", b"\xff\xd9"


class PlainJpeg(NamedTuple):
    jpeg: bytes  # up to its end marker
    seek_table: bytes


class _NotPlain(Exception):
    pass


def plain_jpeg(data: bytes) -> PlainJpeg | None:
    """Returns None unless the data is one complete, intact baseline scan of grey, or YCbCr 4:4:4, 4:2:2 or 4:2:0."""
    try:
        header, scan_start = _read_header(data)
    except _NotPlain:
        return None
    marker = _MARKER_AFTER_SCAN.search(data, scan_start)
    if not marker or marker[0] != _END:
        return None
    entries = np.empty(library().count_segments(header.ctypes.data), "<u8")
    if not library().find_segments(header.ctypes.data, data, scan_start, marker.start(), entries.ctypes.data):
        return None
    return PlainJpeg(data[: marker.end()], header.tobytes() + entries.tobytes())


def without_metadata(data: bytes) -> bytes:
    """Drops EXIF, XMP, comments, thumbnails and the like, which can say where a photo was taken. No pixel changes."""
    kept, end = [_START], len(_START)
    try:
        for marker, start, content in _marker_segments(data):
            pattern, end = _COLOUR_SEGMENTS.get(marker), start + len(content)
            if marker not in _PASSED_OVER or (pattern and pattern.fullmatch(content)):
                kept.append(data[start - 4 : end])
            elif marker == _ADOBE and content.startswith(b"Adobe"):
                kept.append(b"\xff\xee\0\x0e" + content[:12].ljust(12, b"\1"))
    except _NotPlain:
        return data  # `plain_jpeg` refuses it too, so it is encoded anew
    return b"".join([*kept, data[end:]])


def _expect(condition: object) -> None:
    if not condition:
        raise _NotPlain


def _marker_segments(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Yields each marker up to the start of scan, with the offset and the bytes of its segment's content."""
    _expect(data.startswith(_START))
    position, marker = len(_START), 0
    while marker != _SCAN:
        head = data[position : position + 4]
        start, end = position + 4, position + 2 + int.from_bytes(head[2:], "big")
        _expect(start <= end <= len(data) and head[0] == 0xFF)
        position, marker = end, head[1]
        yield marker, start, data[start:end]


def _read_header(data: bytes) -> tuple[NDArray[np.void], int]:
    """Returns the seek table's header and the scan's offset. Parsing is at least as strict as libjpeg's."""
    header = np.zeros((), SEEK_HEADER)
    quantisers: dict[int, int] = {}
    huffman: dict[int, int] = {}
    frame, is_ycbcr = b"", True
    for marker, start, content in _marker_segments(data):
        if marker == _QUANTISATION_TABLES:
            _expect(len(content) % 65 == 0 and all(name < 4 for name in content[::65]))  # only 8-bit tables
            quantisers |= {content[place]: start + place + 1 for place in range(0, len(content), 65)}
        elif marker == _HUFFMAN_TABLES:
            huffman |= {name: start + place for name, place in _huffman_tables(content)}
        elif marker == _RESTART_INTERVAL:
            _expect(len(content) == 2)
            header["restart_interval"] = int.from_bytes(content, "big")
        elif marker == _BASELINE_FRAME:
            _expect(content and not frame)
            frame = content
        elif marker == _ADOBE:
            is_ycbcr &= content[11:12] in (b"", b"\1")
        else:
            _expect(marker == _SCAN or marker in _PASSED_OVER)

    scan, components, sampling = content, frame[6::3], frame[7::3]
    count = len(components)
    _expect(components in (b"\1", b"\1\2\3") and sampling in _SUBSAMPLED and (is_ycbcr or count == 1))
    _expect(len(frame) == 6 + 3 * count and frame[0] == 8 and frame[5] == count)  # 8 bits a sample
    _expect(len(scan) == 4 + 2 * count and scan[0] == count and scan[1:-3:2] == components)
    _expect(scan[-3:] == b"\0\x3f\0")  # all 64 coefficients, in full
    header["size"] = np.frombuffer(frame, ">u2", 2, 1)
    header["subsampled"], header["components"] = _SUBSAMPLED[sampling], count
    _expect(header["size"].all())
    for component, (steps, codes) in enumerate(zip(frame[8::3], scan[2:-3:2], strict=True)):
        places = quantisers.get(steps), huffman.get(codes >> 4), huffman.get(_AC_TABLE | codes & 15)
        _expect(all(places))  # frames cut from Motion JPEG leave the Huffman tables out
        for field, place in zip(("quantisers", "dc", "ac"), places, strict=True):
            header[field][component] = place
    return header, start + len(scan)


def _huffman_tables(content: bytes) -> Iterator[tuple[int, int]]:
    """Yields each Huffman table's class and id byte, and the offset of its code counts."""
    place = 0
    while place < len(content):
        name, counts = content[place], content[place + 1 : place + 17]
        symbols = content[place + 17 : place + 17 + sum(counts)]
        _expect(name & ~_AC_TABLE < 4 and len(counts) == 16 and len(symbols) == sum(counts) <= 256)
        _expect(name & _AC_TABLE or max(symbols, default=0) < 16)
        # The codes must fit their lengths, and leave the code of all ones unused.
        _expect(sum(count << 15 - shorter for shorter, count in enumerate(counts)) < 1 << 16)
        yield name, place + 1
        place += 17 + len(symbols)
