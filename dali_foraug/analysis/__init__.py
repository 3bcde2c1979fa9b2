"""Measures what training did to a model."""

from typing import TYPE_CHECKING

from .._support.lazy import lazy_getattr

if TYPE_CHECKING:
    from .accuracy import ClassAccuracy
    from .bias.intervals import Estimate
    from .bias.measure import measure_bias
    from .bias.report import BiasReport, format_bias
    from .comparison.entry import compare
    from .effects.significance import class_effects
    from .figures import plot_bias

__all__ = [
    "BiasReport",
    "ClassAccuracy",
    "Estimate",
    "class_effects",
    "compare",
    "format_bias",
    "measure_bias",
    "plot_bias",
]

# Imported lazily, so that ClassAccuracy needs no analysis extra and class-effects needs no torch.
__getattr__ = lazy_getattr(
    __name__,
    BiasReport=".bias.report",
    ClassAccuracy=".accuracy",
    Estimate=".bias.intervals",
    class_effects=".effects.significance",
    compare=".comparison.entry",
    format_bias=".bias.report",
    measure_bias=".bias.measure",
    plot_bias=".figures",
)
