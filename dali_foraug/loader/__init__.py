from .loader import ForAugLoader

__all__ = ["ForAugLoader"]
