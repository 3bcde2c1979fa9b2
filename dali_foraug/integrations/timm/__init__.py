"""timm's `create_dataset` and `create_loader`, served from a pack."""

from .datasets import create_dataset
from .loaders import create_loader

__all__ = ["create_dataset", "create_loader"]
