"""The models and options that decide what is written."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dali_foraug._support.files import sha256_of
from dali_foraug.errors import UsageError

from .stages import Classifier, Detector, Infiller, Masker, Prompter

PathLike = str | os.PathLike[str]

NO_INFILL = "none"
INFILLERS = ("lama", "eraser", "patchmatch", "opencv", NO_INFILL)
HAS_PATCHMATCH = sys.version_info >= (3, 11)  # PyPatchMatch has no wheel for 3.10
LIGHT_DETECTOR = "google/owlvit-base-patch32"
_MAX_SIDE_LIMIT = 4096
# The paper's six architectures with timm's weights. Its authors use torchvision's.
_DEFAULT_ENSEMBLE = (
    "resnet50.a1_in1k",
    "resnet101.a1_in1k",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k",
    "vit_large_patch16_224.augreg_in21k_ft_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
    "swin_small_patch4_window7_224.ms_in1k",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What `segment` does to each photo. `dali-foraug segment --help` and docs/segment.md explain the fields.

    The defaults are the paper's detector and SAM, LaMa, and an ensemble like the paper's. A stage is a built-in model's
    name or path, or an object of your own. `masks` replaces the prompts, detector, SAM and classifiers. `boxes`
    replaces the same stages except SAM. Settings that contradict each other raise UsageError.
    """

    prompts: PathLike | Prompter | None = None
    category: str | None = None
    wordnet: PathLike | None = None
    require_wordnet: bool = True
    detector: PathLike | Detector = "IDEA-Research/grounding-dino-tiny"
    threshold: float | None = None
    sam: PathLike | Masker = "facebook/sam-vit-base"
    masks: PathLike | None = None
    mask_values: Sequence[int | str] | None = None
    border_values: Sequence[int | str] | None = None
    boxes: PathLike | None = None
    infill: str | Infiller = "lama"
    infill_model: PathLike | None = None
    grow: int = 18
    classifiers: Sequence[PathLike] | Classifier = _DEFAULT_ENSEMBLE
    max_side: int = 512
    upright: bool | None = None

    @classmethod
    def light(cls, **changes: Any) -> "Settings":
        """Small models that a CPU can run."""
        light: dict[str, Any] = {
            "detector": LIGHT_DETECTOR,
            "sam": "facebook/sam2.1-hiera-tiny",
            "infill": "patchmatch" if HAS_PATCHMATCH else "opencv",
            "classifiers": ("resnet18.a1_in1k",),
            "require_wordnet": False,
        }
        return cls(**light | changes)

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise UsageError(f"threshold is {self.threshold}. Give a score between 0 and 1.")
        for name, least in (("max_side", 32), ("grow", 0)):
            value = getattr(self, name)
            if not isinstance(value, int) or not least <= value <= _MAX_SIDE_LIMIT:
                raise UsageError(f"{name} is {value!r}. Give a whole number of pixels, {least} to {_MAX_SIDE_LIMIT}.")
        if isinstance(self.infill, str) and self.infill not in INFILLERS:
            raise UsageError(f"infill is {self.infill!r}. Choose one of {', '.join(INFILLERS)}.")
        if self.infill_model is not None and self.infill not in ("lama", "eraser"):
            raise UsageError("an infill model is given, but only lama and eraser take one. Choose one with --infill.")
        if self.infill == NO_INFILL and self.grow != Settings.grow:
            raise UsageError("--infill none fills no hole, so --grow would not be used. Leave it out.")
        if isinstance(self.classifiers, str | os.PathLike):
            raise UsageError(f"classifiers is one name. Give a list: [{os.fspath(self.classifiers)!r}].")
        if self.masks is not None and self.boxes is not None:
            raise UsageError("masks are given, so the boxes would not be used. Give one of the two.")
        if self.prompts is not None and (self.masks is not None or self.boxes is not None):
            given = "boxes" if self.masks is None else "masks"
            raise UsageError(f"{given} are given, so the prompts would not be used. Give one of the two.")
        if self.mask_values is not None and self.masks is None:
            raise UsageError("mask values are given, but no masks. Name their folder with --masks.")
        if self.border_values is not None and self.mask_values is None:
            raise UsageError("--border-values needs --masks and the object's own --mask-values, such as 1 for Pet.")
        for name in "mask_values", "border_values":
            values = getattr(self, name)
            if values is not None and (isinstance(values, str) or not isinstance(values, Sequence)):
                raise UsageError(f"{name} is {values!r}. Give a list, such as [1, 3] or ['cat=8', 'dog=12'].")
        if self.category is not None and not self.category.strip(" _"):
            raise UsageError("the category is empty. Give a word such as bird.")
        if self.category is not None and not isinstance(self.prompts, str | os.PathLike | None):
            raise UsageError("a prompter is given, so the category would not be used. Give one of the two.")


def unused_fields(settings: Settings) -> list[str]:
    """Lists the fields that the user changed from both presets, but that given masks or boxes make unused."""
    if settings.masks is None and settings.boxes is None:
        return []
    names = ["wordnet", "detector", "threshold", "classifiers"] + ["sam"] * (settings.boxes is None)
    presets = Settings(), Settings.light()
    return [name for name in names if all(getattr(settings, name) != getattr(preset, name) for preset in presets)]


def describe(settings: Settings) -> dict[str, Any]:
    """The settings that must stay the same throughout one output, as JSON. Prompts are compared per class."""
    names = ["infill", "infill_model", "grow", "max_side"]
    if settings.masks is not None:
        masks = "given"
    elif settings.boxes is not None:
        masks, names = "from given boxes", [*names, "sam"]
    else:
        masks, names = "detected", [*names, "detector", "threshold", "sam", "classifiers"]
    return {"masks": masks} | {name: _identify(getattr(settings, name)) for name in names}


def _identify(value: Any) -> Any:
    if value is None or isinstance(value, int | float) or value in INFILLERS:
        return value
    if isinstance(value, str | os.PathLike):
        path = Path(value)
        if path.is_file():
            return f"sha256:{sha256_of(path)}"
        return str(path.resolve()) if path.is_dir() else os.fspath(value)
    if isinstance(value, Sequence):
        return [_identify(item) for item in value]
    return str(getattr(value, "description", type(value).__qualname__))
