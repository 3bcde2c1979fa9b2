"""From a pack and a recipe to steps whose bytes are in memory."""

from .feed import Feed
from .fetch import Fetched
from .steps import Step

__all__ = ["Feed", "Fetched", "Step"]
