"""The recipe of docs/loader.md for capturing a CUDA graph while the loader's threads work."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice, repeat

import pytest
import torch

from dali_foraug import ForAugLoader
from dali_foraug._engine.backends.cuda import PinnedMemory
from dali_foraug.pack.storage import Storage

in_each_decoders_mode = pytest.mark.parametrize(
    ("decoder", "mode"),
    [
        pytest.param("builtin", "global", marks=pytest.mark.gpu),
        pytest.param("dali", "thread_local", marks=pytest.mark.gpu_dali),
    ],
)


@pytest.fixture
def reads_allowed(monkeypatch):
    """Holds the loader back after a few batches, so that it still has work to do when the capture begins."""
    allowed, read = threading.Semaphore(8), Storage.read_ranges
    monkeypatch.setattr(Storage, "read_ranges", lambda *arguments: allowed.acquire(timeout=120) and read(*arguments))
    return allowed


@contextmanager
def captured_beside_a_loader(pack, decoder, mode, reads_allowed):
    """Gives a function that replays a model's graph on a batch, the model, and the batches."""
    model, graph = torch.nn.Conv2d(3, 4, 16, 16).cuda().requires_grad_(False), torch.cuda.CUDAGraph()
    with ForAugLoader(pack, batch_size=3, epochs=99, device="cuda", decoder=decoder, prefetch=32) as loader:
        batches = chain.from_iterable(repeat(loader))
        static_images = next(batches)[0].clone()
        model(static_images)
        with torch.cuda.graph(graph, capture_error_mode=mode):
            static_output = model(static_images)
            reads_allowed.release(1000)
            deadline = time.monotonic() + 60
            while loader.stats()["batches_made"] < 24 and time.monotonic() < deadline:
                time.sleep(0.01)
        assert loader.stats()["batches_made"] >= 24

        def replay(images):
            static_images.copy_(images)
            graph.replay()
            return static_output

        yield replay, model, batches


@in_each_decoders_mode
def test_the_loader_works_on_during_a_capture(demo_pack, decoder, mode, reads_allowed):
    with captured_beside_a_loader(demo_pack, decoder, mode, reads_allowed) as (_, _, batches):
        assert all(images.isfinite().all() for images, _ in islice(batches, 20))


@pytest.mark.hardware("the replay of a graph")
@in_each_decoders_mode
def test_a_graph_is_replayed_beside_the_loader(demo_pack, decoder, mode, reads_allowed):
    with captured_beside_a_loader(demo_pack, decoder, mode, reads_allowed) as (replay, model, batches):
        for images, _ in islice(batches, 8):
            torch.testing.assert_close(replay(images), model(images), rtol=1e-2, atol=1e-2)


@pytest.mark.gpu
def test_a_reading_thread_may_pin_memory_during_a_capture():
    pinned, numbers = PinnedMemory(0), torch.zeros(4, device="cuda")
    with ThreadPoolExecutor(1) as thread, torch.cuda.graph(torch.cuda.CUDAGraph()):
        numbers += 1
        assert len(thread.submit(pinned.take_on_reading_thread, 1 << 20).result()) == 1 << 20
