"""ForAug as operators for your own DALI pipelines. docs/dali.md has examples and limits."""

from .packs import reader, steps_per_epoch
from .transforms import augment, recombine, three_augment

__all__ = ["augment", "reader", "recombine", "steps_per_epoch", "three_augment"]
