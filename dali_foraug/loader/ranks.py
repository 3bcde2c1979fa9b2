"""Which share of the data a loader serves, from its arguments and the launcher."""

import warnings

from .._support.checks import number, positive_integer
from .._support.environment.ranks import group_ranks, launched_ranks, launched_size, launched_task_count
from ..errors import UsageError

_SAY_WHICH = (
    "To share the data, build the loader after init_process_group, or pass rank and world_size. "
    "To give this process all of it, pass world_size=1."
)


def choose_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        return _found_ranks()
    size = launched_size() if world_size is None else positive_integer("world_size", world_size)
    if rank is not None:
        return number(0, size - 1, whole=True)("rank", rank), size
    if size not in (1, launched_size()):
        raise UsageError(f"world_size={size} is not this launch's {launched_size()}. Pass rank too.")
    return (0, 1) if size == 1 else launched_ranks()


def _found_ranks() -> tuple[int, int]:
    try:
        rank, size = launched_ranks()
    except UsageError as error:
        # The first batch raises this error. Until then the classes can be read, as before Lightning forms its group.
        warnings.warn(f"This ForAugLoader can serve no batch: {error} {_SAY_WHICH}", stacklevel=4)
        return 0, 1
    if size == 1 and not group_ranks() and (tasks := launched_task_count()) > 1:
        warnings.warn(
            f"srun or mpirun started {tasks} tasks that have formed no process group, so each one's ForAugLoader "
            f"serves all the data. {_SAY_WHICH}",
            stacklevel=4,
        )
    return rank, size
