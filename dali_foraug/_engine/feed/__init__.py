"""Plans the steps of a pack under a recipe, and reads their bytes into memory."""

from .feed import Feed
from .fetch import Fetched
from .steps import Step

__all__ = ["Feed", "Fetched", "Step"]
