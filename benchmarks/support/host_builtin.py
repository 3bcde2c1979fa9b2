"""The host's share of the built-in decoder's GPU path, with the device left out."""

import statistics
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dali_foraug._engine.backends.launches import Launch, Launcher
from dali_foraug._engine.backends.levels import UINT8_LEVELS
from dali_foraug._engine.backends.native import Target
from dali_foraug._engine.backends.recycling import Recycler
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.pack import Pack

from ..peers.workload import RECIPE, SIZE
from .cpu_time import clock_under_gil

TURNS = 5


class _NoDevice(Launcher):
    """A launcher that skips copies and kernels. Its staging memory is recycled, as CuPy's pinned memory is."""

    def __init__(self) -> None:
        self._for_jpegs, self._for_records = Recycler(most_kept=8), Recycler(most_kept=8)

    def staging(self, size: int) -> NDArray[np.uint8]:
        return (self._for_jpegs if size > 1 << 20 else self._for_records).take(size)

    def _memory(self, purpose: str, size: int) -> int:
        return 0

    def _upload(self, staged: NDArray[np.uint8], address: int) -> None:
        pass

    def _launch(self, launch: Launch, arguments: tuple[np.generic, ...]) -> None:
        pass


def builtin_host_share(pack: Path, batch_size: int, steps: int) -> dict[str, float]:
    """Times planning, reading, checksums, binding and staging, with the real feed and launcher."""
    launcher = _NoDevice()
    target = Target(0, 0, batch_size * SIZE**2, UINT8_LEVELS, channels_last=False)
    upcoming = Feed(Pack(pack), "train", RECIPE, batch_size=batch_size).fetched(Cursor(0, 0), launcher.staging)
    with clock_under_gil() as under_gil, closing(upcoming):

        def spent_after_a_turn() -> tuple[float, float]:
            for fetched in islice(upcoming, steps):
                if fetched.error:
                    raise fetched.error
                launcher.render(fetched.encoded(), target)
            time.sleep(0.2)  # lets the read-ahead finish, so that no read is half counted
            return time.process_time(), under_gil()

        turns = np.diff([spent_after_a_turn() for _ in range(1 + TURNS)], axis=0) * 1e6 / (steps * batch_size)
    return {
        "built-in on a GPU, CPU µs a sample in all": statistics.median(turns[:, 0]),
        "built-in on a GPU, of that under the GIL": statistics.median(turns[:, 1]),
    }
