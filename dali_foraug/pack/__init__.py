"""Packs: the files that the loader reads."""

from .reader import Pack, Split
from .writer import write_pack

__all__ = ["Pack", "Split", "write_pack"]
