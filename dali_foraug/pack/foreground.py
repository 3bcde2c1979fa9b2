"""A foreground's colours as a JPEG that is small, quick to decode and close to the source where it shows."""

import io

import numpy as np
from PIL import Image, ImageChops

_MIN_PSNR = 40.0
# Subsampling and the quantiser steps of luma and chroma, cheapest first. Flat tables reach a given PSNR in about a
# fifth fewer bytes than JPEG's usual ones, and 4:2:0 decodes in two thirds of the time of 4:4:4.
_SETTINGS = (("4:2:0", 6, 4), ("4:4:4", 6, 6), ("4:4:4", 3, 3))
# Colour spreads over cells of 2, 8 and 16 pixels: one chroma sample, one block, and one block of chroma.
_FILL_STEPS = (2, 4, 2)
_IS_VISIBLE = [0] + [255] * 255


def encode_foreground(rgba: Image.Image) -> bytes:
    visible = rgba.getchannel("A").point(_IS_VISIBLE)
    filled = _fill_hidden(rgba.convert("RGB"), visible, _FILL_STEPS)
    filled.info.clear()
    for subsampling, luma_step, chroma_step in _SETTINGS:
        buffer = io.BytesIO()
        filled.save(buffer, "JPEG", subsampling=subsampling, qtables=[[luma_step] * 64, [chroma_step] * 64])
        if _is_close(Image.open(buffer, formats=["JPEG"]), filled, visible):
            break
    return buffer.getvalue()


def _fill_hidden(rgb: Image.Image, visible: Image.Image, steps: tuple[int, ...]) -> Image.Image:
    """Gives each hidden pixel the mean visible colour of the smallest cell around it that has any, or else black.

    So no edge rings into the object, and blocks away from it are flat, which costs a decoder next to nothing.
    """
    if not steps:
        return rgb
    step = steps[0]
    cells = Image.merge("RGBA", (*rgb.split(), visible)).reduce(step)  # weighs colours by alpha
    coarse = _fill_hidden(cells.convert("RGB"), cells.getchannel("A").point(_IS_VISIBLE), steps[1:])
    filled = coarse.resize(rgb.size, Image.Resampling.NEAREST, box=(0, 0, rgb.width / step, rgb.height / step))
    filled.paste(rgb, mask=visible)
    return filled


def _is_close(decoded: Image.Image, source: Image.Image, visible: Image.Image) -> bool:
    counts = np.reshape(ImageChops.difference(decoded, source).histogram(visible), (3, 256)).sum(axis=0)
    return bool(counts @ np.arange(256) ** 2 <= counts.sum() * 255**2 / 10 ** (_MIN_PSNR / 10))
