"""Opens the masks or boxes that the settings name, whichever form they have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dali_foraug.errors import UsageError
from dali_foraug.names.photo import Photo
from dali_foraug.names.rejected import read_rejected

from .kept_masks import KeptMasks
from .mask_files import MaskFolder
from .mask_values import parse_values
from .objects import CocoMasks, GivenBoxes
from .output import MASKS_NAME, read_record
from .photos import ReadPhoto
from .settings import Settings


@dataclass(frozen=True)
class Annotations:
    """`read` gives the shrunk photo's mask or boxes, or None if it has no object. Any thread may call it.

    It raises BadImage if the annotation is missing or cannot be trusted.
    """

    read: Callable[[ReadPhoto], np.ndarray | None]
    source: Path
    settings: dict[str, Any] = field(default_factory=dict)  # for the output's record
    rejected: frozenset[str] = frozenset()


def open_annotations(settings: Settings, photos: Sequence[Photo]) -> Annotations | None:
    category = {"category": settings.category} if settings.category else {}
    if settings.boxes is not None:
        return Annotations(
            GivenBoxes(Path(settings.boxes), photos, settings.category).read, Path(settings.boxes), category
        )
    if settings.masks is None:
        return None
    source = Path(settings.masks)
    if source.is_file():
        _refuse(settings.mask_values, "--mask-values", "a COCO file")
        return Annotations(CocoMasks(source, photos, settings.category).read, source, category)
    _refuse(settings.category, "--category", "a folder of masks")
    output = source.parent if source.name == MASKS_NAME else source
    if record := read_record(output):
        _refuse(settings.mask_values, "--mask-values", "the masks that segment kept")
        return Annotations(KeptMasks(output, record, photos, settings.upright).read, output, {}, read_rejected(output))
    if settings.mask_values is None:
        return Annotations(MaskFolder(source, photos, None, settings.upright).read, source)
    values = parse_values(settings.mask_values, sorted({photo.class_name for photo in photos}))
    words = sorted({word for given in settings.mask_values for word in _separate(str(given))})
    return Annotations(MaskFolder(source, photos, values, settings.upright).read, source, {"mask_values": words})


def _separate(word: str) -> list[str]:
    return [word] if "=" in word else word.replace(",", " ").split()


def _refuse(value: Any, option: str, form: str) -> None:
    if value is not None:
        raise UsageError(f"{option} has no meaning for {form}. Leave it out.")
