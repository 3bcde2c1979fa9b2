"""Measures what training did to a model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .accuracy import ClassAccuracy
    from .bias.intervals import Estimate
    from .bias.measure import measure_bias
    from .bias.report import BiasReport, format_bias
    from .effects.significance import class_effects
    from .figures import plot_bias

__all__ = ["BiasReport", "ClassAccuracy", "Estimate", "class_effects", "format_bias", "measure_bias", "plot_bias"]

_MODULES = {
    "BiasReport": ".bias.report",
    "ClassAccuracy": ".accuracy",
    "Estimate": ".bias.intervals",
    "class_effects": ".effects.significance",
    "format_bias": ".bias.report",
    "measure_bias": ".bias.measure",
    "plot_bias": ".figures",
}


def __getattr__(name: str) -> Any:
    # On first use: ClassAccuracy needs no analysis extra, and class-effects needs no torch.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
