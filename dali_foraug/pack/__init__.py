"""Packs: the files that the loader reads."""
