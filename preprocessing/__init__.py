"""The offline stage: from labelled photos to foregrounds and backgrounds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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


def __getattr__(name: str) -> Any:
    # On first use, so that --help needs no NumPy.
    if name in ("Report", "segment"):
        return getattr(import_module(".runner", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
