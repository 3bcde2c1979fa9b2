"""ForAug as operators for your own DALI pipelines. docs/dali.md has examples and limits."""

from typing import TYPE_CHECKING, Any

from .packs import pairs, reader, steps_per_epoch
from .transforms import augment, recombine

if TYPE_CHECKING:
    from .iterator import Iterator

__all__ = ["Iterator", "augment", "pairs", "reader", "recombine", "steps_per_epoch"]


def __getattr__(name: str) -> Any:
    if name == "Iterator":  # on first use, so that a graph for JAX does not import torch
        from .iterator import Iterator

        return Iterator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
