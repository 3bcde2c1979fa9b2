"""ForAug's foreground-background recombination as an NVIDIA DALI data loader."""

from typing import TYPE_CHECKING

from ._engine.decoders import installed_decoders
from ._support.lazy import lazy_getattr
from .errors import ForAugError, PackError

if TYPE_CHECKING:
    from . import fn, views
    from .analysis.preview import preview
    from .loader import ForAugLoader
    from .recipe import Recipe

__version__ = "0.5.0"
__all__ = ["ForAugError", "ForAugLoader", "PackError", "Recipe", "fn", "preview", "views"]
if "dali" not in installed_decoders():  # `import *` would fail on fn without DALI
    __all__.remove("fn")

# Imported lazily, so that the command line starts without NumPy, torch or DALI.
__getattr__ = lazy_getattr(
    __name__, fn=".fn", views=".views", ForAugLoader=".loader", Recipe=".recipe", preview=".analysis.preview"
)
