"""Checks an installation: what is there, what clashes, and whether each decoder gives the right batches."""
