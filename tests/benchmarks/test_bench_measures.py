import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from dali_foraug.benchmarks.harness import inputs, machine, page_cache
from dali_foraug.benchmarks.harness.competition import Measurements
from dali_foraug.benchmarks.harness.process import Unavailable
from dali_foraug.benchmarks.harness.summary import summarise
from dali_foraug.benchmarks.harness.turns import Timing, take_turn
from dali_foraug.benchmarks.harness.usage import Usage, memory_of, usage_of
from dali_foraug.benchmarks.peers.workload import Stream


class Simulation:
    """Three workers that each take a second for a batch of ten, behind a full queue of six."""

    def __init__(self):
        self.now = 0.0
        self.stream = Stream(self.batches(), list, backlog=6, burst=3)

    def batches(self):
        yield from [(None, range(10))] * 6
        while True:
            self.now += 1
            yield from [(None, range(10))] * 3

    def train(self, images, labels):
        self.now += 1


@pytest.mark.parametrize("seconds", [0, 0.5, 4.2])
def test_a_turn_counts_neither_the_queue_nor_part_of_a_burst(seconds):
    loader = Simulation()
    timing = take_turn(loader.stream, seconds, clock=lambda: loader.now)
    assert timing.images / timing.seconds == 30
    assert timing.seconds >= seconds and timing.untimed_images == 90


def test_waiting_leaves_out_the_training_step():
    loader = Simulation()
    timing = take_turn(loader.stream, 7, consume=loader.train, clock=lambda: loader.now)
    assert (timing.seconds, timing.waits) == (8, [1, 0, 0, 1, 0, 0])


def test_figures_are_medians_over_turns_of_sums_over_ranks():
    def record(*rates):
        turns = [[(Timing(rate, 1.0, [0.1, 0.3], rate), Usage(rate / 50, 0))] * 2 for rate in rates]
        return Measurements(None, [1.0, 2.0], [5, 7], [None, None], {"warm": turns})

    ours = record(90, 100, 400)
    ours = replace(ours, turns={**ours.turns, "training": ours.turns["warm"]})
    results = summarise({"ours": ours, "dali": record(25, 20, 30), "timm": Measurements(Unavailable("skipped", "why"))})
    assert results["dali"]["warm"] == {
        "images_per_second": 50,
        "turns": [50, 40, 60],
        "spread": 0.4,
        "speedup_of": {"ours": 4},
        "cpu_seconds_per_image": pytest.approx(0.01),
        "storage_bytes_per_image": 0,
        "wait_seconds_per_batch": pytest.approx(0.2),
        "longest_wait_seconds": 0.3,
    }
    assert results["ours"]["training"]["wait_share"] == pytest.approx(0.4)
    assert results["ours"]["training"]["wait_shares"] == pytest.approx([0.4] * 3)
    assert (results["dali"]["first_batch_seconds"], results["dali"]["peak_host_bytes"]) == (2, 7)
    assert (results["timm"]["status"], results["timm"]["reason"]) == ("skipped", "why")


def test_cpu_time_is_the_processs_own():
    assert usage_of([os.getpid()]).cpu_seconds == pytest.approx(time.process_time(), abs=0.1)


def test_memory_that_a_worker_shares_counts_once():
    script = (
        "import os; held = b'x' * 100_000_000; child = os.fork(); child and print(child, flush=True); os.read(0, 1)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert 100e6 < memory_of([process.pid, int(process.stdout.readline())]) < 130e6


def test_dropped_files_come_from_the_disk_again(tmp_path):
    if machine.file_system(tmp_path) not in ("ext4", "xfs"):
        pytest.skip("the temporary folder is not on a plain local disk")
    path = tmp_path / "data"
    path.write_bytes(os.urandom(4 << 20))

    def bytes_from_disk():
        before = usage_of([os.getpid()])
        path.read_bytes()
        return usage_of([os.getpid()]).since(before).storage_bytes

    page_cache.load([path])
    assert bytes_from_disk() < 1 << 20
    page_cache.drop([path])
    assert bytes_from_disk() >= 4 << 20


@pytest.mark.parametrize(
    ("device", "images", "shards", "expected"),
    [("cpu", 120, 1, 40), ("cpu", 120, 2, 20), ("cpu", 2, 1, 1), ("cpu", 10**6, 1, 64), ("cuda:0", 10**6, 8, 256)],
)
def test_the_default_batch_fits_the_data(device, images, shards, expected):
    assert inputs.fitting_batch_size(None, device, images, shards) == expected


def test_local_ranks_get_cores_of_their_own(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 4, 6, 7})
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert (inputs.own_cores(None), inputs.own_cores(1)) == ((4, 6), (4,))
