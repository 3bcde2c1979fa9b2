"""Checks a loader's ranks against a trainer's tensor or context parallelism."""

from ..errors import UsageError
from ..loader import ForAugLoader


def check_replicas(loader: ForAugLoader, replicas: int) -> None:
    """The ranks that hold parts of one replica of the model need the same batch."""
    if loader.world_size > replicas:
        raise UsageError(
            f"the loader divides the data among {loader.world_size} ranks, and the trainer has {replicas} "
            f"data-parallel rank(s). Build it with the data-parallel rank, and world_size={replicas}."
        )
