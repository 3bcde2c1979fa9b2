"""Opens the masks or boxes that the settings name, whichever form they have."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dali_foraug._cutouts.rejected import read_rejected, refuse_strays
from dali_foraug._labels.files import Photo
from dali_foraug.errors import UsageError

from ..masks import Trimap
from ..output import MASKS_NAME, read_record
from ..photos import ReadPhoto
from ..settings import Settings
from .exports import read_export
from .kept_masks import KeptMasks
from .mask_files import MaskFolder
from .mask_values import parse_border, parse_values
from .objects import GivenBoxes, GivenOutlines


@dataclass(frozen=True)
class Annotations:
    """`read` returns the shrunk photo's mask, trimap or boxes, or None if there is no object. It is thread-safe.

    `read` raises BadImage if the annotation is missing or cannot be trusted.
    """

    read: Callable[[ReadPhoto], np.ndarray | Trimap | None]
    source: Path
    keys: Set[str]  # the keys of the annotated photos
    settings: dict[str, Any] = field(default_factory=dict)  # for the output's record
    rejected: frozenset[str] = frozenset()
    has_borders: bool = False
    probabilities: Mapping[str, list[float] | None] = field(default_factory=dict)  # an earlier run's; `read` fills it


def open_annotations(settings: Settings, photos: Sequence[Photo]) -> Annotations | None:
    if (given := settings.masks if settings.boxes is None else settings.boxes) is None:
        return None
    source = Path(given)
    output = source.parent if source.name == MASKS_NAME else source
    record = read_record(output) if settings.boxes is None and source.is_dir() else None
    if not record and (export := read_export(source, photos, for_masks=settings.boxes is None)):
        _refuse(settings.mask_values, "--mask-values", "outlines")
        objects = (GivenOutlines if settings.boxes is None else GivenBoxes)(export, photos, settings.category)
        category = {"category": settings.category} if settings.category else {}
        return Annotations(objects.read, source, objects.keys, category)
    _refuse(settings.category, "--category", "a folder of masks")
    if record:
        _refuse(settings.mask_values, "--mask-values", "the masks that segment kept")
        kept = KeptMasks(output, record, photos, settings.upright)
        rejected = read_rejected(output)
        refuse_strays(output, rejected - {photo.key for photo in photos})  # `pack` will not see this list
        return Annotations(kept.read, output, kept.keys, {}, rejected, kept.has_borders, kept.probabilities)
    values, borders, words = None, None, {}
    if settings.mask_values is not None:
        values = parse_values(settings.mask_values, sorted({photo.class_name for photo in photos}))
        words["mask_values"] = _words(settings.mask_values)
        if settings.border_values is not None:
            borders = parse_border(settings.border_values, values)
            words["border_values"] = _words(settings.border_values)
    folder = MaskFolder(source, photos, values, borders, bool(settings.upright))
    return Annotations(folder.read, source, folder.keys, words, has_borders=bool(borders))


def _words(values: Sequence[int | str]) -> list[str]:
    return sorted({word for given in values for word in _separate(str(given))})


def _separate(word: str) -> list[str]:
    return [word] if "=" in word else word.replace(",", " ").split()


def _refuse(value: Any, option: str, form: str) -> None:
    if value is not None:
        raise UsageError(f"{option} has no meaning for {form}. Leave it out.")
