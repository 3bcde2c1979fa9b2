"""ForAug's foreground-background recombination as an NVIDIA DALI data loader."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._engine.decoders import installed_decoders
from .errors import ForAugError, PackError

if TYPE_CHECKING:
    from . import fn, views
    from .loader import ForAugLoader
    from .recipe import Recipe

__version__ = "0.4.0"
__all__ = ["ForAugError", "ForAugLoader", "PackError", "Recipe", "fn", "views"]
if "dali" not in installed_decoders():  # or `import *` would fail without it
    __all__.remove("fn")


def __getattr__(name: str) -> Any:
    # On first use, so that the command line starts without NumPy, torch or DALI.
    if name in ("fn", "views"):
        return import_module(f".{name}", __name__)
    if module := {"ForAugLoader": ".loader", "Recipe": ".recipe"}.get(name):
        return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
