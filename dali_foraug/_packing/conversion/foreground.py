"""Encodes a foreground's colours as a JPEG that is small, quick to decode, and accurate in its visible pixels."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

_MIN_PSNR = 40.0
# Subsampling and the quantiser steps of luma and chroma, cheapest first. Flat tables reach a given PSNR in about a
# fifth fewer bytes than JPEG's usual ones, and 4:2:0 decodes in two thirds of the time of 4:4:4.
_SETTINGS = (("4:2:0", 6, 4), ("4:4:4", 6, 6), ("4:4:4", 3, 3))
# Colour spreads over cells of 4 pixels a side, and then of 16, which is one block of 4:2:0 chroma.
_FILL_STEPS = (4, 4)
_OPAQUE = np.uint32(0xFF000000)


def encode_foreground(rgba: NDArray[np.uint8]) -> bytes:
    height, width, _ = rgba.shape
    pixels = rgba.view("<u4")[..., 0]
    filled = Image.frombytes("RGB", (width, height), _fill_hidden(pixels, _FILL_STEPS).data, "raw", "RGBX")
    visible = Image.fromarray((pixels >= 1 << 24).view(np.uint8))
    for subsampling, luma_step, chroma_step in _SETTINGS:
        buffer = io.BytesIO()
        filled.save(buffer, "JPEG", subsampling=subsampling, qtables=[[luma_step] * 64, [chroma_step] * 64])
        if is_close(buffer.getvalue(), filled, _MIN_PSNR, visible):
            break
    return buffer.getvalue()


def _fill_hidden(pixels: NDArray[np.uint32], steps: tuple[int, ...]) -> NDArray[np.uint32]:
    """Gives each hidden pixel the mean visible colour of the smallest cell around it that has any, or else black.

    This prevents ringing at the object's edge, and makes distant blocks flat, so they cost almost nothing to decode.
    """
    visible = pixels >= 1 << 24
    shown = pixels | _OPAQUE
    shown *= visible
    if not steps:
        return shown
    (height, width), step = pixels.shape, steps[0]
    # RGBX wraps the array without a copy. With hidden pixels zeroed, its means are premultiplied colours.
    means = Image.frombuffer("RGBX", (width, height), shown, "raw", "RGBX", 0, 1).reduce(step)
    cells = Image.frombytes("RGBA", means.size, means.tobytes(), "raw", "RGBa")
    coarse = _fill_hidden(np.asarray(cells).view("<u4")[..., 0], steps[1:])
    np.copyto(shown, coarse.repeat(step, axis=1).repeat(step, axis=0)[:height, :width], where=~visible)
    return shown


def is_close(jpeg: bytes, source: Image.Image, min_psnr: float, visible: Image.Image | None = None) -> bool:
    difference = ImageChops.difference(Image.open(io.BytesIO(jpeg), formats=["JPEG"]), source)
    counts = np.reshape(difference.histogram(visible), (-1, 256)).sum(axis=0)
    return bool(counts @ np.arange(256) ** 2 <= counts.sum() * 255**2 / 10 ** (min_psnr / 10))
