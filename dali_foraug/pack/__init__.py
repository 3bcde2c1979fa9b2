"""Packs: the files that the loader reads. `dali_foraug._packing` builds and verifies them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .reader import Pack, Split

if TYPE_CHECKING:
    from .._packing.verify import verify_pack
    from .._packing.writer import write_pack

__all__ = ["Pack", "Split", "verify_pack", "write_pack"]


def __getattr__(name: str) -> Any:
    # On first use, so that reading a pack imports none of the code that builds one.
    if module := {"verify_pack": ".._packing.verify", "write_pack": ".._packing.writer"}.get(name):
        return getattr(import_module(module, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
