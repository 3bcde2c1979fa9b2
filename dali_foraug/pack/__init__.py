"""Packs: the files that the loader reads."""

from .reader import Pack, Split
from .verify import verify_pack
from .writer import write_pack

__all__ = ["Pack", "Split", "verify_pack", "write_pack"]
