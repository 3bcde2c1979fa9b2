"""The recipe of docs/loader.md for capturing a CUDA graph while the loader's threads work."""

from itertools import chain, islice, repeat

import pytest
import torch

from dali_foraug import ForAugLoader


@pytest.mark.parametrize(
    "decoder", [pytest.param("builtin", marks=pytest.mark.gpu), pytest.param("dali", marks=pytest.mark.gpu_dali)]
)
def test_a_graph_is_captured_and_replayed_beside_the_loader(demo_pack, decoder):
    model = torch.nn.Conv2d(3, 4, 16, 16).cuda().requires_grad_(False)
    with ForAugLoader(demo_pack, batch_size=3, epochs=99, device="cuda", decoder=decoder, prefetch=200) as loader:
        batches = chain.from_iterable(repeat(loader))
        static_images = next(batches)[0].clone()  # the loader now allocates for many batches to come
        model(static_images)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            static_output = model(static_images)
        for images, _ in islice(batches, 8):
            static_images.copy_(images)
            graph.replay()
            torch.testing.assert_close(static_output, model(images), rtol=1e-2, atol=1e-2)
