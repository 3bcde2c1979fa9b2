"""Packs: the files that the loader reads. `dali_foraug._packing` builds and verifies them."""

from typing import TYPE_CHECKING

from .._support.lazy import lazy_getattr
from .reader import Pack, Split

if TYPE_CHECKING:
    from .._packing.verify import verify_pack
    from .._packing.writer import write_pack

__all__ = ["Pack", "Split", "verify_pack", "write_pack"]

# So that reading a pack imports none of the code that builds one.
__getattr__ = lazy_getattr(__name__, verify_pack=".._packing.verify", write_pack=".._packing.writer")
