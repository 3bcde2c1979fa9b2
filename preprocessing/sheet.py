"""The contact sheet: photo, cut-out and background, side by side."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dali_foraug.packing.pixels import BadImage

from .output import Output, encode
from .photos import Photo, read_photo

SHEET_NAME = "contact-sheet.png"
_MOST_PHOTOS, _COLUMNS = 24, 3
_TILE, _CAPTION, _GAP = 160, 18, 12


def write_sheet(output: Output, done: Sequence[Photo]) -> None:
    """Shows photos spread evenly through the classes."""
    count = min(len(done), _MOST_PHOTOS)
    width, height = 3 * _TILE + _GAP, _TILE + _CAPTION + _GAP
    sheet = Image.new("RGB", (min(count, _COLUMNS) * width, -(-count // _COLUMNS) * height), "white")
    for place in range(count):
        row, column = divmod(place, _COLUMNS)
        strip = _strip(output, done[place * len(done) // count])
        sheet.paste(strip, (column * width + _GAP // 2, row * height + _GAP // 2))
    output.write(output.path / SHEET_NAME, encode(sheet, "PNG"))


def _strip(output: Output, photo: Photo) -> Image.Image:
    strip = Image.new("RGB", (3 * _TILE, _CAPTION + _TILE), "white")
    squares = np.indices((_TILE, _TILE)) // 8
    strip.paste(Image.fromarray((255 - 40 * (squares.sum(axis=0) % 2)).astype(np.uint8)), (_TILE, _CAPTION))
    caption = photo.key
    try:
        tiles = [read_photo(photo, _TILE)[0], *map(Image.open, output.pair_paths(photo.key))]
        for place, tile in enumerate(tile.convert("RGBA") for tile in tiles):
            tile.thumbnail((_TILE - 2, _TILE - 2))
            strip.paste(tile, (place * _TILE + (_TILE - tile.width) // 2, _CAPTION + (_TILE - tile.height) // 2), tile)
    except (BadImage, OSError):
        caption += " (cannot be read now)"
    caption = caption.encode(errors="replace").decode()
    ImageDraw.Draw(strip).text((2, 2), caption, fill="black", font=ImageFont.load_default(12))
    return strip
