"""Which share of the data a loader or reader serves, from its arguments and the launcher."""

from contextlib import suppress

from ..._support.checks import number, positive_integer
from ..._support.environment.ranks import group_ranks, launched_ranks, launched_size, launched_task_count
from ...errors import UsageError


class Share:
    """A rank and a world size. `names` are the caller's keywords for the two.

    What is not given comes from the process group or torchrun. Where that is unknown, `check` refuses to serve. Until
    then the classes can be read, as scripts do before Lightning forms its group.
    """

    def __init__(self, rank: int | None, size: int | None, names: tuple[str, str] = ("rank", "world_size")) -> None:
        rank_name, size_name = self.names = names
        self._rank_was_given, self.size_was_given = rank is not None, size is not None
        self.rank, self.size = 0, launched_size() if size is None else positive_integer(size_name, size)
        if rank is not None:
            self.rank = int(number(0, self.size - 1, whole=True)(rank_name, rank))
        elif size is None:
            self.size = 1
            with suppress(UsageError):  # `check` raises it
                self.rank, self.size = launched_ranks()
        elif self.size > 1:
            if self.size != launched_size():
                raise UsageError(f"{size_name}={size} is not this launch's {launched_size()}. Pass {rank_name} too.")
            self.rank = launched_ranks()[0]

    def check(self) -> None:
        """Refuses a share that was found, if other processes would serve the same images."""
        if self.size_was_given or (self._rank_was_given and self.size == launched_size() > 1):
            return
        remedy = (
            "To share the data, build the loader or pipeline after init_process_group, or pass {0} and {1}. "
            "To give this process all of it, pass {1}=1."
        ).format(*self.names)
        try:
            rank, size = launched_ranks()
        except UsageError as error:
            raise UsageError(f"{error} {remedy}") from None
        if size > 1 and (rank, size) != (self.rank, self.size):
            raise UsageError(
                f"the data was divided for {self.size} rank(s), before the process group of {size} started. {remedy}"
            )
        if self.size == 1 and not group_ranks() and (tasks := launched_task_count()) > 1:
            raise UsageError(
                f"srun or mpirun started {tasks} tasks that have formed no process group, so each would serve the "
                f"same batches. {remedy}"
            )
