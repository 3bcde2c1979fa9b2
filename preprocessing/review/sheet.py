"""The contact sheet: photo, cut-out and background side by side, with the doubtful ones first."""

import textwrap
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dali_foraug._labels.files import Photo
from dali_foraug._packing import BadImage

from ..output import Output, encode, pair_paths
from ..photos import read_photo
from .notes import Review

SHEET_NAME = "contact-sheet.png"
_MOST_DOUBTFUL, _MOST_MISSED, _MOST_OTHERS = 18, 9, 18
_COLUMNS = 3
_TILE, _CAPTION, _HEADING, _GAP = 160, 32, 30, 12
_WIDTH, _HEIGHT = 3 * _TILE + _GAP, _TILE + _CAPTION + _GAP
_NOTE_COLOUR = "#b03000"


def write_sheet(output: Output, review: Review, photos: Mapping[str, Photo], upright: bool) -> None:
    sections = [
        ("Doubtful", review.doubtful, list(review.doubtful)[:_MOST_DOUBTFUL]),
        ("No cut-out", review.missed, _spread(list(review.missed), _MOST_MISSED)),
        ("The others", review.others, _spread(list(review.others), _MOST_OTHERS)),
    ]
    heights = [_HEADING + -(-len(shown) // _COLUMNS) * _HEIGHT if shown else 0 for _, _, shown in sections]
    sheet = Image.new("RGB", (_COLUMNS * _WIDTH, sum(heights)), "white")
    for number, (title, notes, shown) in enumerate(sections):
        top = sum(heights[:number])
        if shown:
            _write(sheet, (_GAP // 2, top + 8), f"{title}: {len(shown)} of {len(notes):,}", "black", 18)
        for place, key in enumerate(shown):
            row, column = divmod(place, _COLUMNS)
            strip = _strip(output, photos[key], notes[key], key not in review.missed, upright)
            sheet.paste(strip, (column * _WIDTH + _GAP // 2, top + _HEADING + row * _HEIGHT + _GAP // 2))
    output.write(output.path / SHEET_NAME, encode(sheet, "PNG"))


def _spread(keys: list[str], most: int) -> list[str]:
    """Picks at most `most` evenly spaced keys, so that they span the classes."""
    count = min(len(keys), most)
    return [keys[place * len(keys) // count] for place in range(count)]


def _strip(output: Output, photo: Photo, note: str, has_pair: bool, upright: bool) -> Image.Image:
    strip = Image.new("RGB", (3 * _TILE, _CAPTION + _TILE), "white")
    if has_pair:
        squares = np.indices((_TILE, _TILE)) // 8
        strip.paste(Image.fromarray((255 - 40 * (squares.sum(axis=0) % 2)).astype(np.uint8)), (_TILE, _CAPTION))
    try:
        pair = map(Image.open, pair_paths(output.path, photo.key)[: 1 + output.has_backgrounds]) if has_pair else ()
        for place, tile in enumerate(tile.convert("RGBA") for tile in (read_photo(photo, _TILE, upright).image, *pair)):
            tile.thumbnail((_TILE - 2, _TILE - 2))
            strip.paste(tile, (place * _TILE + (_TILE - tile.width) // 2, _CAPTION + (_TILE - tile.height) // 2), tile)
    except (BadImage, OSError):
        note = "cannot be read now" if has_pair else note
    _write(strip, (2, 2), photo.key, "black")
    if has_pair:
        _write(strip, (2, 16), note, _NOTE_COLOUR)
    else:
        _write(strip, (_TILE + _GAP, _CAPTION + _GAP), textwrap.fill(note, 48), _NOTE_COLOUR)
    return strip


def _write(image: Image.Image, place: tuple[int, int], text: str, colour: str, size: int = 12) -> None:
    ImageDraw.Draw(image).text(place, text.encode(errors="replace").decode(), colour, ImageFont.load_default(size))
