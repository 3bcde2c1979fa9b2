"""Measures what training did to a model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .accuracy import ClassAccuracy

__all__ = ["ClassAccuracy"]

_MODULES = {"ClassAccuracy": ".accuracy"}


def __getattr__(name: str) -> Any:
    # On first use: ClassAccuracy needs no analysis extra, and class-effects needs no torch.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
