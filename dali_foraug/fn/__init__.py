"""ForAug as operators for your own DALI pipelines. docs/dali.md has examples and limits."""

from typing import TYPE_CHECKING

from .._support.lazy import lazy_getattr
from .packs import pairs, reader, steps_per_epoch
from .transforms import augment, recombine

if TYPE_CHECKING:
    from .iterator import Iterator

__all__ = ["Iterator", "augment", "pairs", "reader", "recombine", "steps_per_epoch"]

# Imported lazily, so that a pipeline for JAX does not import torch.
__getattr__ = lazy_getattr(__name__, Iterator=".iterator")
