"""The offline stage: from labelled photos to foregrounds and backgrounds."""

from typing import TYPE_CHECKING

from dali_foraug._support.lazy import lazy_getattr

from .settings import Settings
from .stages import Classifier, Concept, Detector, Infiller, Masker, Prompt, Prompter

if TYPE_CHECKING:
    from .runner import Report, segment

__all__ = [
    "Classifier",
    "Concept",
    "Detector",
    "Infiller",
    "Masker",
    "Prompt",
    "Prompter",
    "Report",
    "Settings",
    "segment",
]

# Imported lazily, so that --help needs no NumPy.
__getattr__ = lazy_getattr(__name__, Report=".runner", segment=".runner")
