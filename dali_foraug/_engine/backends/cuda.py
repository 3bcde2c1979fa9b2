"""Compiles the CUDA kernels with NVRTC and launches them through CuPy. Nothing here waits for the GPU."""

import ctypes
import re
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from operator import methodcaller
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..._support.library import library_path
from ...errors import require
from .launches import Launch, Launcher, batch_pass_launch
from .native import EncodedWork, Work

# No fused multiply-add, so that the GPU rounds as the CPU does.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")
_RELAXED_CAPTURE_MODE = 2  # CU_STREAM_CAPTURE_MODE_RELAXED

T = TypeVar("T")
AllocateOnDevice = Callable[[int], tuple[Any, int]]  # takes a size in bytes; returns the GPU buffer's owner and address


def cuda_source() -> str:
    """The .cu files and what they include as one text, so that CuPy's cache sees a change in any of them."""
    folder, included = library_path().with_name("_cuda"), set()

    def text_of(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = (folder / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return re.sub(r'^#include "(.+)"\n', lambda line: text_of(line[1]), text, flags=re.MULTILINE)

    return "".join(text_of(path.name) for path in sorted(folder.glob("*.cu")))


def dedicate_thread(device_id: int) -> None:
    """Prepares a background thread for CUDA. Call this on the thread before its first work for that GPU.

    Otherwise the thread would open a context on GPU 0. Its allocations and waits would also abort a CUDA graph that
    the trainer is capturing in torch's default mode, although they touch none of that graph's streams.
    """
    require("cupy", "cuda13").cuda.runtime.setDevice(device_id)
    # Neither CuPy nor torch offers this call.
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE_MODE)))


@cache
def _driver() -> ctypes.PyDLL:
    return ctypes.PyDLL("libcuda.so.1")  # PyDLL keeps the GIL, since reacquiring it can take milliseconds


def _free_with(owner: object, device_id: int, free: Callable[[], None]) -> None:
    """Calls `free` on its GPU when `owner` is collected. Otherwise the collecting thread may open a GPU 0 context."""
    cuda = require("cupy", "cuda13").cuda

    def free_on_device() -> None:
        if cuda.runtime.getDevice() == device_id:
            return free()
        context = cuda.driver.ctxGetCurrent()
        cuda.runtime.setDevice(device_id)
        free()
        cuda.driver.ctxSetCurrent(context)

    weakref.finalize(owner, free_on_device).atexit = False


class PinnedMemory:
    """A private pool of pinned memory, released to the driver once this object and all its arrays are freed."""

    def __init__(self, device_id: int) -> None:
        self._pool, self._device_id = require("cupy", "cuda13").cuda.PinnedMemoryPool(), device_id
        _free_with(self, device_id, self._pool.free_all_blocks)

    def take(self, size: int) -> NDArray[np.uint8]:
        memory = self._pool.malloc(size)
        interface = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (memory.ptr, False)}
        # The array keeps the pool alive: before CuPy 14.1, freeing a pool also frees the memory still in use.
        return np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory, pool=self))

    def take_on_reading_thread(self, size: int) -> NDArray[np.uint8]:
        dedicate_thread(self._device_id)
        return self.take(size)


def _despite_torch_cache(allocate: Callable[[], T]) -> T:
    """Retries a failed allocation after emptying torch's cache, which may be all that fills the GPU."""
    try:
        return allocate()
    except (MemoryError, require("cupy", "cuda13").cuda.runtime.CUDARuntimeError):  # from a pool, or from the driver
        if torch := sys.modules.get("torch"):  # a pipeline for JAX does not import torch
            torch.cuda.empty_cache()
        return allocate()


def _from_driver(size: int) -> tuple[Any, int]:
    """Allocates without a pool, so that the memory returns to the driver when its owner is freed."""
    memory = _despite_torch_cache(partial(require("cupy", "cuda13").cuda.Memory, size))
    return memory, memory.ptr


class _Buffer(NamedTuple):
    size: int
    owner: Any
    address: int


@cache
def _kernel(name: str, device_id: int) -> Any:
    return _module().get_function(name)


@cache
def _module() -> Any:
    return require("cupy", "cuda13").RawModule(code=cuda_source(), options=NVRTC_OPTIONS)


@contextmanager
def _on_stream(device_id: int, address: int) -> Iterator[None]:
    cuda = require("cupy", "cuda13").cuda
    cuda.runtime.setDevice(device_id)
    if hasattr(cuda.Stream, "from_external"):  # CuPy 14 adds this, and deprecates ExternalStream
        stream = cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, address)))
    else:
        stream = cuda.ExternalStream(address, device_id)
    with stream:
        yield


def pass_over_batch(record: NDArray[np.void], device_id: int, stream: int) -> None:
    """Queues a BATCH_PASS, and leaves `device_id` as the current GPU. Any thread may call it."""
    launch = batch_pass_launch(record)
    with _on_stream(device_id, stream):
        _kernel(launch.kernel, device_id)(launch.grid, launch.block, (record,))


class CudaBackend(Launcher):
    """Queues a batch on a GPU, and returns without waiting. One thread at a time may call it, inside `on_stream`.

    `allocate_scratch` is called on the stream that will use the memory. The constructor and `on_stream` both leave
    `device_id` as the current GPU, since restoring a thread's default, GPU 0, would open a context there.
    """

    export = methodcaller("__dlpack__", stream=-1)  # -1 skips synchronisation: DALI reads on the same stream

    def __init__(self, device_id: int, allocate_scratch: AllocateOnDevice = _from_driver) -> None:
        self._cupy = require("cupy", "cuda13")
        self.device_id, self._allocate_scratch = device_id, allocate_scratch
        self.after_decoding: Callable[[], object] = lambda: None  # called once the decoder's kernels are queued
        self._pinned = PinnedMemory(device_id)
        # Buffers are per stream, since only within a stream is one use sure to finish before the next begins.
        self._buffers: dict[tuple[int, str], _Buffer] = {}
        self._uploading: deque[tuple[Any, Any]] = deque()
        _free_with(self, device_id, self._buffers.clear)
        _free_with(self, device_id, self._uploading.clear)
        self._cupy.cuda.runtime.setDevice(device_id)
        _module().compile()  # eagerly, so that compiling is not timed as part of the first batch

    def on_stream(self, stream: int) -> AbstractContextManager[None]:
        return _on_stream(self.device_id, stream)

    @property
    def stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream().ptr)

    def decode(self, work: EncodedWork) -> tuple[Work, int]:
        decoded = super().decode(work)
        self.after_decoding()
        return decoded

    def staging(self, size: int) -> NDArray[np.uint8]:
        return self._pinned.take(size)

    def _memory(self, purpose: str, size: int) -> int:
        key = self.stream, purpose
        if key not in self._buffers or self._buffers[key].size < size:
            self._buffers.pop(key, None)  # freed first, so that the old and new buffers need not both fit
            size += size // 8  # headroom, since reallocating stalls the GPU
            self._buffers[key] = _Buffer(size, *self._allocate_scratch(size))
        return self._buffers[key].address

    def _upload(self, staged: NDArray[np.uint8], address: int) -> None:
        """Keeps the pinned memory until the stream has read it."""
        cuda = self._cupy.cuda
        while self._uploading and self._uploading[0][0].done:
            self._uploading.popleft()
        stream = cuda.get_current_stream()
        cuda.runtime.memcpyAsync(address, staged.ctypes.data, len(staged), cuda.runtime.memcpyHostToDevice, stream.ptr)
        self._uploading.append((stream.record(), staged))

    def _launch(self, launch: Launch, arguments: tuple[np.generic, ...]) -> None:
        _kernel(launch.kernel, self.device_id)(launch.grid, launch.block, arguments)

    def allocate(self, size: int) -> tuple[Any, int]:
        """Returns a new buffer of `size` bytes, and its address."""
        array = _despite_torch_cache(partial(self._cupy.empty, size, np.uint8))
        return array, array.data.ptr
