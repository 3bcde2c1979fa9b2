"""`loader.stats()`. No test judges a speed."""

import json
import time

import pytest

from dali_foraug import Recipe
from dali_foraug._engine.backends.cpu import CpuBackend
from dali_foraug.pack.storage import Storage
from tests.trainers.launch import python, run_together

STAGES = "reading_seconds", "decoding_seconds", "kernels_seconds"
DELAY = 0.05


def test_it_starts_at_zero_counts_what_was_served_and_outlives_the_loader(small, seekable_pack, any_decoder):
    loader = small(seekable_pack, decoder=any_decoder, batch_size=5, drop_last=False, outputs={"ids": "image_ids"})
    at_first = loader.stats()
    loader.dataset[0]
    assert set(loader.stats().values()) == {0}

    started = time.perf_counter()
    assert [len(batch["ids"]) for _ in range(2) for batch in loader] == [5, 5, 2] * 2
    loader.close()
    elapsed, stats = time.perf_counter() - started, json.loads(json.dumps(loader.stats()))
    assert (stats["batches"], stats["images"], stats["held_back_seconds"]) == (6, 24, 0)
    assert 6 <= stats["batches_made"] <= 8
    assert all(stats[name] > 0 for name in STAGES) and 0 < stats["waiting_seconds"] < elapsed
    assert stats["decoding_seconds"] + stats["kernels_seconds"] < elapsed
    assert set(at_first.values()) == {0}


@pytest.mark.parametrize(
    ("owner", "method", "stages"), [(Storage, "read_ranges", STAGES[:1]), (CpuBackend, "render", STAGES[1:])]
)
def test_a_delay_shows_in_its_stage_and_in_the_wait(small, seekable_pack, decoder, monkeypatch, owner, method, stages):
    prompt = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: time.sleep(DELAY) or prompt(*arguments))
    loader = small(seekable_pack, decoder=decoder)
    assert len(list(loader)) == 3
    stats = loader.stats()
    assert sum(stats[name] for name in stages) >= 3 * DELAY and stats["waiting_seconds"] >= DELAY


def test_the_built_in_decoders_share_is_told_from_the_kernels(small, seekable_pack, monkeypatch):
    render = CpuBackend.render

    def only_decoding(backend, *arguments):
        render(backend, *arguments)
        time.sleep(DELAY)
        backend.decoding_share = 1.0

    monkeypatch.setattr(CpuBackend, "render", only_decoding)
    loader = small(seekable_pack, decoder="builtin", recipe=Recipe(image_size=16))
    assert len(list(loader)) == 3 and loader.stats()["decoding_seconds"] >= 3 * DELAY


@pytest.mark.slow
def test_the_trainers_wrappers_pass_it_on(small):
    lightning, _ = pytest.importorskip("lightning"), pytest.importorskip("accelerate")
    from dali_foraug.integrations.accelerate import ForAugAccelerator
    from dali_foraug.integrations.lightning import prepare

    overfitting = lightning.Trainer(accelerator="cpu", overfit_batches=1, logger=False)
    for wrapped in prepare(overfitting, small()), ForAugAccelerator(cpu=True).prepare(small()):
        assert len(list(wrapped)) == wrapped.stats()["batches"] == 3


SLOW_COMPILER = """
import functools, sys, time
import cupy
from dali_foraug import ForAugLoader, Recipe

compile_once = functools.cache(lambda: time.sleep(6) or print("compiled"))

class Module(cupy.RawModule):
    def compile(self):
        return compile_once() or super().compile()

    def get_function(self, name):
        return compile_once() or super().get_function(name)

cupy.RawModule = Module
with ForAugLoader(sys.argv[1], batch_size=1, recipe=Recipe(image_size=16), epochs=1, decoder=sys.argv[2]) as loader:
    list(loader)
stats = loader.stats()
assert stats["batches_made"] and stats["decoding_seconds"] + stats["kernels_seconds"] < 6, stats
"""


@pytest.mark.parametrize(
    "decoder", [pytest.param("builtin", marks=pytest.mark.gpu), pytest.param("dali", marks=pytest.mark.gpu_dali)]
)
def test_compiling_the_kernels_is_charged_to_no_stage(seekable_pack, decoder):
    assert "compiled" in run_together([python("-c", SLOW_COMPILER, seekable_pack, decoder)], on_gpu=True)
