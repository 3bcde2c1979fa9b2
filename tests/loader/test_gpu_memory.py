"""The loader and `fn` beside torch's cache. Only a pretended card is filled, since a real one has other users."""

import gc
import time
import weakref

import pytest
import torch

from dali_foraug import ForAugLoader, Recipe
from dali_foraug._engine.backends.cuda import CudaBackend, PinnedMemory
from dali_foraug.errors import OutOfMemory
from dali_foraug.loader.streams import loaders_stream

both_decoders = pytest.mark.parametrize(
    "decoder", [pytest.param("builtin", marks=pytest.mark.gpu), pytest.param("dali", marks=pytest.mark.gpu_dali)]
)


@pytest.fixture
def fill_card(gpu_faults):
    """A function that gives torch all the free memory, in the cache of the loaders' stream once its result is freed."""

    def fill():
        import cupy
        from nvidia.dali.backend import ReleaseUnusedMemory

        gc.collect()
        torch.cuda.synchronize()
        ReleaseUnusedMemory(), cupy.get_default_memory_pool().free_all_blocks(), torch.cuda.empty_cache()
        with torch.cuda.stream(loaders_stream(torch.device("cuda", 0))):
            small = [torch.empty(1 << 20, dtype=torch.uint8, device="cuda") for _ in range(8)]
            large = torch.empty(torch.cuda.mem_get_info()[0] & -(2 << 20), dtype=torch.uint8, device="cuda")
        return small, large

    yield fill
    torch.cuda.empty_cache()


def loader_of(pack, decoder, device="cuda"):
    return ForAugLoader(pack, batch_size=3, recipe=Recipe(image_size=32), epochs=1, device=device, decoder=decoder)


@both_decoders
def test_a_loader_starts_when_torchs_cache_has_filled_the_card(demo_pack, decoder, fill_card):
    fill_card()
    with loader_of(demo_pack, decoder) as loader, loader_of(demo_pack, decoder, "cpu") as reference:
        torch.testing.assert_close(list(loader), list(reference), rtol=0, atol=0, check_device=False)


@both_decoders
def test_a_card_that_is_really_full_is_an_error_from_which_the_loader_goes_on(demo_pack, decoder, fill_card):
    held = fill_card()
    with loader_of(demo_pack, decoder) as loader, loader_of(demo_pack, decoder, "cpu") as reference:
        batches = iter(loader)
        with pytest.raises(OutOfMemory if decoder == "dali" else torch.OutOfMemoryError):
            next(batches)
        del held
        torch.testing.assert_close(list(batches), list(reference), rtol=0, atol=0, check_device=False)


@pytest.mark.gpu
def test_the_built_in_decoder_takes_no_memory_but_torchs(demo_pack, gpu_faults):
    def beside_torch():
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    gc.collect()
    before = beside_torch()
    with loader_of(demo_pack, "builtin") as loader:
        assert len(list(loader)) == 2
        while loader.stats()["batches_made"] < 2:  # by then it has made all that it prefetches
            time.sleep(0.01)
        assert beside_torch() == before


@pytest.mark.gpu
def test_the_back_end_of_fn_frees_torchs_cache_when_it_runs_out(fill_card):
    fill_card()
    array, _ = CudaBackend(0).allocate(64 << 20)
    assert array.nbytes == 64 << 20 and torch.cuda.mem_get_info()[0] > 1 << 30


@pytest.mark.gpu_dali
@pytest.mark.parametrize("decoder", ["builtin", "dali"])
def test_fns_iterator_starts_when_torchs_cache_has_filled_the_card(demo_pack, decoder, fill_card):
    from dali_foraug import fn as foraug
    from tests.fn.graphs import pipeline_of

    def graph():
        return foraug.reader(demo_pack, recipe=Recipe(image_size=32), epochs=1, device="gpu", decoder=decoder)[0]

    fill_card()
    batches = foraug.Iterator(pipeline_of(graph, batch_size=3, device_id=0), ["images"])
    assert [batch["images"].shape for (batch,) in batches] == [(3, 32, 32, 3)] * 2


@pytest.mark.gpu
def test_a_pinned_pool_lives_as_long_as_its_arrays(monkeypatch):
    import cupy

    class Pool(cupy.cuda.PinnedMemoryPool):
        def __init__(self):
            super().__init__()
            pools.add(self)

    pools = weakref.WeakSet()
    monkeypatch.setattr(cupy.cuda, "PinnedMemoryPool", Pool)
    view = PinnedMemory(0).take(1024)[8:]
    gc.collect()
    assert len(pools) == 1
    del view
    assert not pools


@pytest.mark.gpu
def test_a_batch_that_no_card_could_hold_is_refused_at_once(demo_pack, gpu_faults):
    with pytest.raises(OutOfMemory, match=r"a batch of 30000 .* the GPU has 17\.2 GB"):
        ForAugLoader(demo_pack, batch_size=30000, epoch_size=30000, recipe=Recipe(original_prob=0), device="cuda")
