"""All of the loader's GPU side but DALI itself: Pillow decodes, and a stream of torch's stands for the loaders'."""

import gc
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.dlpack import to_dlpack

from dali_foraug import Recipe
from dali_foraug._engine.backends.cpu import CpuBackend
from dali_foraug._engine.backends.cuda import CudaBackend
from dali_foraug._engine.backends.native import describe, windows_of
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.feed.fetch import wanted_windows
from dali_foraug._engine.plan.order import Cursor
from dali_foraug._engine.plan.sharing import Views
from dali_foraug._support.environment.device import choose_device
from dali_foraug.loader.maker import OUTPUTS, BatchMaker
from dali_foraug.pack import Pack

pytestmark = pytest.mark.gpu


def prepared(pack, recipe, device, epoch=0, dtype=torch.float32, channels_last=False, outputs=OUTPUTS):
    """A function that makes one batch on the stream that it is given."""
    device = choose_device(device)
    fetched = next(Feed(Pack(pack), "train", recipe, batch_size=6, epochs=1).fetched(Cursor(epoch, 0)))
    capsules = [
        [
            to_dlpack(torch.tensor(np.array(Image.open(io.BytesIO(jpeg)).convert("RGB")), device=device))
            for jpeg in jpegs
        ]
        for jpegs in map(fetched.files, fetched.step.jpegs.T)
    ]
    torch.cuda.synchronize()
    step, backend = fetched.step, CudaBackend(device.index) if device.type == "cuda" else CpuBackend(2)
    options = {"dtype": dtype, "channels_last": channels_last, "outputs": outputs}
    maker = BatchMaker(Views((recipe,)), classes=len(Pack(pack).classes), seed=0, rank=0, device=device, **options)

    def make(stream=None):
        images = map(windows_of, map(describe, capsules), map(wanted_windows, step.jpegs.T))
        with torch.cuda.stream(stream):
            return maker.make(backend, step, fetched.decoded(*images), mixing=True)

    return make


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.uint8])
def test_batches_equal_the_cpus(demo_pack, dtype, channels_last):
    stream, options = torch.cuda.Stream(), {"dtype": dtype, "channels_last": channels_last}
    ours = prepared(demo_pack, Recipe(original_prob=0.3), "cuda", **options)(stream).claim().formatted()
    theirs = prepared(demo_pack, Recipe(original_prob=0.3), "cpu", **options)().claim().formatted()
    assert all(tensor.is_cuda for tensor in ours)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_device=False, check_stride=True)


def test_the_default_stream_serves_as_any_other(demo_pack):
    make, expected = (prepared(demo_pack, Recipe(original_prob=0.3), device) for device in ("cuda", "cpu"))
    make()  # compiles the kernels
    torch.cuda._sleep(10**8)
    batch = make(torch.cuda.default_stream())
    batch.timestamps[-1].synchronize()
    assert torch.cuda.default_stream().query()
    torch.testing.assert_close(
        batch.claim().formatted(), expected().claim().formatted(), rtol=0, atol=0, check_device=False
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_streams_of_cupy_13_serve_too(demo_pack, monkeypatch):
    monkeypatch.delattr("cupy.cuda.Stream.from_external", raising=False)
    ours, theirs = (prepared(demo_pack, Recipe(original_prob=0.3), device) for device in ("cuda", "cpu"))
    batches = ours(torch.cuda.Stream()).claim().formatted(), theirs().claim().formatted()
    torch.testing.assert_close(*batches, rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("epoch", range(4))
def test_mixed_batches_equal_the_cpus(demo_pack, epoch):
    recipe, stream = Recipe(original_prob=0, mixup=0.8, cutmix=1, label_smoothing=0.1), torch.cuda.Stream()
    ours = prepared(demo_pack, recipe, "cuda", epoch, outputs=OUTPUTS[:2])(stream).claim().formatted()
    torch.testing.assert_close(
        ours, prepared(demo_pack, recipe, "cpu", epoch, outputs=OUTPUTS[:2])().claim().formatted(), check_device=False
    )


def test_work_queues_on_the_given_stream_and_a_warm_host_does_not_wait(demo_pack):
    recipe, stream = Recipe(original_prob=0, mixup=1), torch.cuda.Stream()
    make = prepared(demo_pack, recipe, "cuda", outputs=OUTPUTS[:2])
    expected = [tensor.clone() for tensor in make(stream).claim().formatted()]

    def two_batches_behind_a_busy_stream():
        gc.collect()  # freeing an earlier test's GPU memory would wait for the device
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(2 * 10**9)
            blocker = stream.record_event()
        with ThreadPoolExecutor(1) as worker:
            batches = list(worker.map(make, [stream] * 2))
        copies = [[tensor.clone() for tensor in batch.claim().formatted()] for batch in batches]
        waited = blocker.query()
        torch.testing.assert_close(copies, [expected, expected], rtol=0, atol=0)
        for batch in batches:
            batch.tensors["images"][0].zero_()  # so that memory used again does not hold the answer
        return waited

    for _ in range(2):  # the driver may wait while the memory pools grow to two batches in flight
        two_batches_behind_a_busy_stream()
    assert not two_batches_behind_a_busy_stream()
