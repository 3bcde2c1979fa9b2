"""A rank whose GPU is not the first. Each test has a process of its own, which this file is as a program."""

import gc
import sys

import pytest
import torch

from dali_foraug import ForAugLoader, Recipe
from tests.trainers.launch import python, run_together

RECIPE = Recipe(image_size=32, original_prob=0.3)


def serve_with_loader(pack, decoder):
    options = {"outputs": ("images", "masks", "boxes"), "transform": lambda images: images.flip(3)}
    with ForAugLoader(pack, batch_size=3, recipe=RECIPE, device="cuda:1", decoder=decoder, **options) as loader:
        return [tensor for batch in [loader.peek(), *loader, *loader, loader.dataset[0]] for tensor in batch]


def serve_with_fn(pack, decoder):
    from dali_foraug import fn as foraug
    from tests.fn.graphs import pipeline_of

    def graph():
        return foraug.augment(foraug.reader(pack, recipe=RECIPE, device="gpu", decoder=decoder)[0])

    iterator = foraug.Iterator(pipeline_of(graph, batch_size=3, device_id=1), ["images"])
    return [batch["images"] for _ in range(2) for (batch,) in iterator]


@pytest.mark.parametrize(
    ("serve", "decoders"),
    [
        pytest.param("serve_with_loader", ["builtin"], marks=pytest.mark.gpu),
        pytest.param("serve_with_loader", ["dali"], marks=pytest.mark.gpu_dali),
        pytest.param("serve_with_fn", ["builtin", "dali"], marks=pytest.mark.gpu_dali),
    ],
)
def test_it_opens_no_context_on_the_first(demo_pack, serve, decoders):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    printed = run_together([python("-m", __name__, serve, demo_pack, *decoders)], on_gpu=True)
    assert "served on {1}, with contexts on [1]" in printed


if __name__ == "__main__":
    serve, pack, *decoders = sys.argv[1:]
    devices = {tensor.device.index for decoder in decoders for tensor in globals()[serve](pack, decoder)}
    gc.collect()  # so that this thread, whose GPU is still the first, frees the pipelines
    print(f"served on {devices}, with contexts on {[gpu for gpu in (0, 1) if torch._C._cuda_hasPrimaryContext(gpu)]}")
