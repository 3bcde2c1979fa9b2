"""The recipe of docs/loader.md for capturing a CUDA graph while the loader's threads work."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice, repeat

import pytest
import torch

from dali_foraug import ForAugLoader
from dali_foraug._engine.backends.cuda import PinnedMemory

in_each_decoders_mode = pytest.mark.parametrize(
    ("decoder", "mode"),
    [
        pytest.param("builtin", "global", marks=pytest.mark.gpu),
        pytest.param("dali", "thread_local", marks=pytest.mark.gpu_dali),
    ],
)


@contextmanager
def captured_beside_a_loader(pack, decoder, mode):
    """Gives a function that replays a model's graph on a batch, the model, and the batches."""
    model, graph = torch.nn.Conv2d(3, 4, 16, 16).cuda().requires_grad_(False), torch.cuda.CUDAGraph()
    with ForAugLoader(pack, batch_size=3, epochs=999, device="cuda", decoder=decoder, prefetch=2000) as loader:
        batches = chain.from_iterable(repeat(loader))
        static_images = next(batches)[0].clone()  # the loader now allocates for many batches to come
        model(static_images)
        with torch.cuda.graph(graph, capture_error_mode=mode):
            static_output = model(static_images)
            wanted, deadline = loader.stats()["batches_made"] + 16, time.monotonic() + 30
            while loader.stats()["batches_made"] < wanted and time.monotonic() < deadline:
                time.sleep(0.01)
        assert loader.stats()["batches_made"] >= wanted

        def replay(images):
            static_images.copy_(images)
            graph.replay()
            return static_output

        yield replay, model, batches


@in_each_decoders_mode
def test_the_loader_works_on_during_a_capture(demo_pack, decoder, mode):
    with captured_beside_a_loader(demo_pack, decoder, mode) as (_, _, batches):
        assert all(images.isfinite().all() for images, _ in islice(batches, 20))


@pytest.mark.hardware("the replay of a graph")
@in_each_decoders_mode
def test_a_graph_is_replayed_beside_the_loader(demo_pack, decoder, mode):
    with captured_beside_a_loader(demo_pack, decoder, mode) as (replay, model, batches):
        for images, _ in islice(batches, 8):
            torch.testing.assert_close(replay(images), model(images), rtol=1e-2, atol=1e-2)


@pytest.mark.gpu
def test_a_reading_thread_may_pin_memory_during_a_capture():
    pinned, numbers = PinnedMemory(0), torch.zeros(4, device="cuda")
    with ThreadPoolExecutor(1) as thread, torch.cuda.graph(torch.cuda.CUDAGraph()):
        numbers += 1
        assert len(thread.submit(pinned.take_on_reading_thread, 1 << 20).result()) == 1 << 20
