"""Measures what training did to a model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .accuracy import ClassAccuracy
    from .bias import measure_bias
    from .bias_report import BiasReport, format_bias
    from .effects import class_effects
    from .figures import plot_bias
    from .intervals import Estimate

__all__ = ["BiasReport", "ClassAccuracy", "Estimate", "class_effects", "format_bias", "measure_bias", "plot_bias"]

_MODULES = {
    "BiasReport": ".bias_report",
    "ClassAccuracy": ".accuracy",
    "Estimate": ".intervals",
    "class_effects": ".effects",
    "format_bias": ".bias_report",
    "measure_bias": ".bias",
    "plot_bias": ".figures",
}


def __getattr__(name: str) -> Any:
    # On first use: ClassAccuracy needs no analysis extra, and class-effects needs no torch.
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
