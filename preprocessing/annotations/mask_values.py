"""Which values in a folder's mask files stand for the object."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from dali_foraug._packing import BadImage
from dali_foraug._support.messages import first_few
from dali_foraug._support.spelling import lookup_key
from dali_foraug.errors import UsageError

from ..masks import cv2, edge_share, outermost

_COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour equals a label
_MOST_LABELS = 32  # per mask; more distinct values are taken for the shades of a soft edge
_MOST_SURVEYED_VALUES = 4096  # per mask, since a stray photo among the masks has millions of colours
_MOST_BITS = 6.5  # the entropy of grey levels. A photo has about 7.4, and even a blurred mask under 6.
_JPEG_NOISE = 32  # levels by which compression may move a pixel
_MOST_STRAY_SHARE = 0.002
_VALUE = re.compile(r"#([0-9a-f]{6})|([0-9]{1,5})(?:-([0-9]{1,5}))?", re.IGNORECASE)
_AGREEMENT = 0.9
_HOW = "--mask-values, such as 1 3, or for each class, such as cat=8 dog=12"

ValuesByClass = dict[str, list[int]]


class MaskPixels(NamedTuple):
    """A mask's grey levels, palette indices or colours. A cut-out's alpha and soft edges have become 0 and 255."""

    values: np.ndarray
    kind: Literal["alpha", "binary", "labels"]  # a binary mask has one value for the object, and one for the rest

    @property
    def marked(self) -> np.ndarray:
        """Where a binary mask is white, or not 0."""
        low, high = self.values.min(), self.values.max()
        return self.values > (127 if low and high <= 255 else 0)


def mask_pixels(image: Image.Image, has_labels: bool = False) -> MaskPixels:
    """Reads and classifies a mask. With `has_labels`, a thin grey line keeps its value, and is no soft edge."""
    if image.format != "PSD" and getattr(image, "is_animated", False):  # Pillow reads a PSD's merged layers
        raise BadImage("it has several pages or frames. Unite them in one picture")
    if image.format == "JPEG":
        return MaskPixels(_two_colours(image), "binary")
    values = _values(image)
    if image.has_transparency_data:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        opaque, shown = alpha > alpha.max() // 2, np.unique(values[alpha == alpha.max()])
        if not opaque.all() and not 1 < len(shown) <= _MOST_LABELS:
            # The only label keeps the value that it has in a mask with others. Black paint and cut-outs have none.
            return MaskPixels(opaque * ((len(shown) == 1 and int(shown[0])) or 255), "alpha")
        if image.mode not in ("P", "L"):
            values = values * opaque  # the colour under a clear pixel is arbitrary
    found = np.unique(values)
    if not has_labels and len(found) > 2 and 127 < found[-1] <= 255 and _is_soft(values.astype(np.uint8), found):
        return MaskPixels(_black_or_white(values), "binary")
    is_binary = len(found) == 1 or (len(found) == 2 and (found[0] == 0 or found[0] < 128 <= found[1] <= 255))
    return MaskPixels(values, "binary" if is_binary else "labels")


def _two_colours(jpeg: Image.Image) -> np.ndarray:
    """Makes a JPEG's brighter colour 255 and its darker one 0. Raises BadImage unless it has at most two."""
    if jpeg.convert("L").entropy() > _MOST_BITS:
        raise BadImage("it looks like a photo. Give a folder that holds only masks")
    colours = np.asarray(jpeg.convert("RGB"))
    levels = colours.max(axis=2)
    low, high = int(levels.min()), int(levels.max())
    if high - low <= 2 * _JPEG_NOISE:
        if high and low < 128:
            raise BadImage("it is a JPEG with no bright pixel, and JPEG blurs labels. Save the masks as PNG")
        return _black_or_white(levels)
    is_bright = levels > (low + high) / 2
    is_flat = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8)).max(axis=2) < _JPEG_NOISE
    for side in is_bright, ~is_bright:
        if len(flat := colours[side & is_flat]):
            strays = np.abs(flat - np.median(flat, axis=0)).max(axis=1) > _JPEG_NOISE
            if strays.sum() > _MOST_STRAY_SHARE * levels.size:
                raise BadImage("it is a JPEG with several labels, which JPEG blurs. Save the masks as PNG")
    return is_bright * np.uint8(255)


def _black_or_white(levels: np.ndarray) -> np.ndarray:
    return (levels > 127) * np.uint8(255)


def _values(image: Image.Image) -> np.ndarray:
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        return np.rint(values * 255 if values.max() <= 1 else values).astype(np.int32)
    if image.mode == "L" or image.mode.startswith("I"):
        return np.asarray(image)
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")), 2, 0)
    is_grey = (red == green) & (green == blue)
    if image.mode == "P":
        # An optimiser or an editor orders a black-and-white picture's palette as it likes. The whole palette decides,
        # so that a label has one value whichever others its mask shows.
        palette = np.reshape(image.getpalette() or (0, 0, 0), (-1, 3))
        is_picture = not np.ptp(palette, axis=1).any() and (palette.max() == 255 or palette[0, 0])
        return red if is_picture else np.asarray(image)
    return (
        red
        if is_grey.all()
        else np.where(is_grey, red, _COLOUR + (red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue))
    )


def _is_soft(levels: np.ndarray, found: np.ndarray) -> bool:
    """Whether the intermediate values are an edge's shades. A label would instead fill some uniform region."""
    if len(found) > _MOST_LABELS:
        return bool(((levels > 31) & (levels < 224)).mean() < 0.5)
    is_flat = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    return not (is_flat & (levels > found[0]) & (levels < found[-1])).any()


def object_in(mask: MaskPixels, values: Sequence[int] | None) -> np.ndarray:
    """Raises BadImage for a mask with several labels, unless the object's `values` are given."""
    if values is not None:
        return np.isin(mask.values, values)
    if mask.kind == "labels":
        present = np.unique(mask.values)
        found = first_few([_spell(value) for value in present[:5]], len(present))
        raise BadImage(f"it has the values {found}. Say which are the object with --mask-values")
    return mask.marked


class MaskSurvey:
    """Collects statistics on a sample of a folder's masks, to refuse a folder that has two readings."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._count = 0
        self._shares: Counter[int] = Counter()
        self._edge_shares: Counter[int] = Counter()
        self._marked_edges: list[float] = []
        self._with_labels: list[str] = []

    def add(self, name: str, mask: MaskPixels) -> None:
        self._count += 1
        for shares, pixels in (self._shares, mask.values), (self._edge_shares, outermost(mask.values)):
            values, counts = np.unique(pixels, return_counts=True)
            kept = np.sort(np.argsort(-counts, kind="stable")[:_MOST_SURVEYED_VALUES])
            shares.update(dict(zip(values[kept].tolist(), counts[kept] / pixels.size, strict=True)))
        if mask.kind == "labels":
            self._with_labels.append(name)
        elif mask.kind == "binary" and 0 < mask.marked.mean() < 1:
            self._marked_edges.append(edge_share(mask.marked))

    def check(self, values: ValuesByClass | None) -> None:
        """Raises a UsageError that lists the values found, unless it is plain which are the object."""
        if values is not None:
            if self._lacks(values):
                raise self._refusal("have none of the given values")
            return
        if self._with_labels:
            raise self._refusal(f"have several labels each, as {self._with_labels[0]} does")
        # The value along the image's edge is the background. A mask with a mixed edge does not vote.
        as_marked = sum(share < 0.5 for share in self._marked_edges)
        inverted = sum(share > 0.9 for share in self._marked_edges)
        if self._marked_edges and as_marked < _AGREEMENT * max(1, as_marked + inverted):
            raise self._refusal(
                "are bright along their edges, so the object may be the dark part",
                "the object's with --mask-values, such as 0 for black or 255 for white",
            )

    def check_border(self, values: ValuesByClass) -> None:
        if self._lacks(values):
            raise self._refusal(
                "have none of the border values", "the border's with --border-values, or leave that out"
            )

    def _lacks(self, values: ValuesByClass) -> bool:
        return bool(self._shares) and all(self._shares.keys().isdisjoint(own) for own in values.values())

    def _refusal(self, problem: str, remedy: str = f"the object's with {_HOW}") -> UsageError:
        count = self._count
        commonest = sorted(value for value, _ in self._shares.most_common(24))
        found = [f"{_spell(v)} ({self._shares[v] / count:.0%}, {self._edge_shares[v] / count:.0%})" for v in commonest]
        listed = first_few(found, len(self._shares), most=len(found))
        return UsageError(
            f"the masks in {self._folder} {problem}. The values in {count} of them, with their shares of all pixels "
            f"and of the outermost ones, are {listed}. Name {remedy}."
        )


def parse_values(words: Sequence[int | str], class_names: Sequence[str], what: str = "mask") -> ValuesByClass:
    """Parses each class's values from words like 1, "1,3", "1-20", "#ff0000" and "cat=8". No class means all."""
    by_class: dict[str, set[int]] = {}  # the key "" holds the values for all classes
    for word in map(str, words):
        given_class, _, items = word.rpartition("=")
        owner = given_class and _class_named(given_class, class_names, word)
        values = {value for item in items.replace(",", " ").split() or [""] for value in _parse_value(item)}
        by_class.setdefault(owner, set()).update(values)
    for_all = sorted(by_class.get("", ()))
    if not for_all and (missing := [name for name in class_names if name not in by_class]):
        raise UsageError(f"no {what} value is given for {first_few(missing)}. Add one for each, as in {missing[0]}=8.")
    return {name: sorted(by_class[name].union(for_all)) if name in by_class else for_all for name in class_names}


def parse_border(words: Sequence[int | str], objects: ValuesByClass) -> ValuesByClass:
    borders = parse_values(words, list(objects), "border")
    for name, own in objects.items():
        if both := set(own).intersection(borders[name]):
            raise UsageError(f"{_spell(min(both))} is in both --mask-values and --border-values. Take it out of one.")
    return borders


def _class_named(given: str, class_names: Sequence[str], word: str) -> str:
    if given in class_names:
        return given
    matches = [name for name in class_names if lookup_key(name) == lookup_key(given)]
    if not matches:
        raise UsageError(f"the mask value {word} names no class. The classes are {first_few(class_names)}.")
    if len(matches) > 1:
        raise UsageError(f"the mask value {word} may be for {' or '.join(matches)}. Spell it as its folder is.")
    return matches[0]


def _parse_value(item: str) -> Sequence[int]:
    match = _VALUE.fullmatch(item)
    if match and match[1]:
        red, green, blue = bytes.fromhex(match[1])
        return [red if red == green == blue else _COLOUR + int(match[1], 16)]
    if match and (values := range(int(match[2]), int(match[3] or match[2]) + 1)):
        return values
    raise UsageError(
        f"{item!r} is not a mask value. Give a number, a range such as 1-20, or a colour such as '#ff0000'."
    )


def _spell(value: int) -> str:
    return f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value)
