"""Each kind of fault that pretended GPUs promise to find, made on purpose."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, repeat

import pytest
import torch

from dali_foraug import ForAugLoader, Recipe

pytestmark = pytest.mark.gpu


def train(pack, decoder):
    recipe = Recipe(image_size=32, original_prob=0)
    with ForAugLoader(pack, batch_size=2, recipe=recipe, device="cuda", decoder=decoder) as loader:
        for images, _ in islice(chain.from_iterable(repeat(loader)), 24):
            images.sum()
    torch.cuda.synchronize()


@pytest.mark.parametrize(
    ("decoder", "owner", "wait", "race"),
    [
        ("builtin", torch.cuda.Stream, "wait_event", "torch.sum reads what finish writes"),
        ("builtin", torch.Tensor, "record_stream", "writes what torch.sum reads"),
        ("dali", torch.cuda.Stream, "wait_stream", "_rows reads what a copy writes"),
    ],
)
def test_the_loader_races_when_a_wait_is_taken_out(gpu_faults, demo_pack, monkeypatch, decoder, owner, wait, race):
    train(demo_pack, decoder)
    assert not gpu_faults()
    monkeypatch.setattr(owner, wait, lambda *_: None)
    train(demo_pack, decoder)
    assert race in gpu_faults()


def test_pinned_memory_is_changed_before_its_copy_has_run(gpu_faults):
    pinned = torch.zeros(8).pin_memory()
    pinned.to("cuda", non_blocking=True)
    pinned += 1
    torch.cuda.synchronize()
    assert "the host changed pinned memory" in gpu_faults()


def test_a_kernel_is_skipped(gpu_faults):
    import cupy

    cupy.arange(4)
    assert "skipped kernel: cupy_arange" in gpu_faults()


def test_another_thread_aborts_a_capture(gpu_faults):
    event = torch.cuda.current_stream().record_event()
    with ThreadPoolExecutor(1) as thread, torch.cuda.graph(torch.cuda.CUDAGraph()):
        assert thread.submit(event.synchronize).exception()
    assert "capture aborted: cudaEventSynchronize" in gpu_faults()


def test_a_cpu_tensor_meets_a_gpus(gpu_faults):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda") * torch.ones(2)


def test_a_call_is_unknown(gpu_faults):
    import cupy

    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
        cupy.cuda.runtime.mallocManaged(8)
    assert "unknown call: cudaMallocManaged" in gpu_faults()


@pytest.mark.parametrize(
    ("variables", "calls", "fault"),
    [
        ([], "cuda.cudaSetDevice(1), cuda.cudaSetDevice(0)", "second context: cudaSetDevice opens GPU 0"),
        (["LOCAL_RANK=1"], "cuda.cudaSetDevice(0)", "wrong GPU: cudaSetDevice opens GPU 0 for rank 1"),
        (
            [],
            "cuda.cudaMalloc(byref(at := c_void_p()), 8), cuda.cudaSetDevice(1), cuda.cudaMemset(at, 0, 8)",
            "wrong GPU: a fill writes the memory of GPU 0",
        ),
    ],
)
def test_another_gpu_fails_a_command_that_would_succeed(gpu_faults, request, variables, calls, fault):
    program = f"from ctypes import *; cuda = CDLL('libcuda.so.1'); assert not any([{calls}])"
    command = [sys.executable, "-m", "tests.pretended_gpus", "env", *variables, sys.executable, "-c", program]
    ended = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert ended.returncode == 1 and "Traceback" not in ended.stderr
    assert f"1 × {fault}" in ended.stderr
