import pytest

from dali_foraug import Recipe
from dali_foraug._engine.backends.launches import Launcher
from dali_foraug._engine.backends.levels import UINT8_LEVELS
from dali_foraug._engine.backends.native import Target, host_bytes
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.benchmarks.support.synthetic import inflate_pack


class Measuring(Launcher):
    """Runs nothing, and keeps the most bytes that each purpose has asked for."""

    staging = staticmethod(host_bytes)

    def __init__(self):
        self.needs = {}

    def _memory(self, purpose, size):
        self.needs[purpose] = max(size, self.needs.get(purpose, 0))
        return 0

    def _upload(self, staged, address):
        pass

    def _launch(self, launch, arguments):
        pass


@pytest.mark.parametrize(("original_prob", "megabytes"), [(0, 315), (1, 220)])
def test_a_batch_of_256_needs_little_device_memory(demo_pack, tmp_path, original_prob, megabytes):
    feed = Feed(inflate_pack(demo_pack, tmp_path, 256), "train", Recipe(original_prob=original_prob), batch_size=256)
    launcher = Measuring()
    launcher.render(next(feed.fetched(Cursor(0, 0))).encoded(), Target(0, 0, 256 * 224**2, UINT8_LEVELS, False))
    assert sum(launcher.needs.values()) < megabytes * 1e6, launcher.needs
