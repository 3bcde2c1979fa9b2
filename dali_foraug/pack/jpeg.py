"""Tells the JPEGs that every decoder reads alike from those that need re-encoding."""

import io
import re

from PIL import Image

_BASELINE_FRAME, _HUFFMAN_TABLES, _SCAN, _QUANTISATION_TABLES, _RESTART_INTERVAL = 0xC0, 0xC4, 0xDA, 0xDB, 0xDD
_ADOBE, _COMMENT = 0xEE, 0xFE
_HARMLESS = {_HUFFMAN_TABLES, _QUANTISATION_TABLES, _RESTART_INTERVAL, _COMMENT, *range(0xE0, 0xF0)}
_MARKER_AFTER_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7]")
_END = b"\xff\xd9"


def plain_jpeg(data: bytes) -> bytes | None:
    """The file up to its end marker, if it is one whole baseline scan of grey or of YCbCr in 4:4:4, 4:2:2 or 4:2:0.

    Raises Pillow's errors where such a file does not decode.
    """
    scan_start = _find_plain_scan(data)
    marker = _MARKER_AFTER_SCAN.search(data, scan_start) if scan_start else None
    if not marker or marker[0] != _END:
        return None
    jpeg = data[: marker.end()]
    return None if _scan_runs_out(jpeg) else jpeg


def _find_plain_scan(data: bytes) -> int | None:
    segments: dict[int, bytes] = {}
    position = 2
    while _SCAN not in segments:
        head = data[position : position + 4]
        if len(head) < 4 or head[0] != 0xFF or head[1] not in (_BASELINE_FRAME, _SCAN, *_HARMLESS):
            return None
        end = position + 2 + int.from_bytes(head[2:], "big")
        segments[head[1]] = data[position + 4 : end]
        position = end
    frame, scan = segments.get(_BASELINE_FRAME, b""), segments[_SCAN]
    components, sampling = frame[6::3], frame[7::3]
    is_plain = (
        frame[:1] == b"\x08"  # bits a sample
        and components in (b"\1", b"\1\2\3")
        and sampling in (b"\x11", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11")
        and scan[1:-3:2] == components
        and scan[-3:] == b"\0\x3f\0"  # all 64 coefficients, in full
        and _HUFFMAN_TABLES in segments  # frames cut from Motion JPEG leave them out
        and (len(components) == 1 or segments.get(_ADOBE, b"")[11:12] in (b"", b"\1"))  # YCbCr, not RGB
    )
    return position if is_plain else None


def _scan_runs_out(jpeg: bytes) -> bool:
    """libjpeg quietly paints the rest mid-grey, where another decoder may fail. More data would change that grey."""
    luma = _small_luma(jpeg)
    return luma[-1] == 128 and luma != _small_luma(jpeg[: -len(_END)] + bytes(range(1, 255)) + _END)


def _small_luma(jpeg: bytes) -> bytes:
    with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image:
        image.draft("L", (1, 1))  # quick, and still goes through all of the scan
        return image.tobytes()
