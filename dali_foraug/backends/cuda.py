"""Compiles the CUDA kernels with NVRTC and launches them through CuPy. Nothing here waits for the GPU."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from operator import methodcaller
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import require
from ..library import library_path
from .launches import Launch, Launcher
from .native import EncodedWork, Work

# No fused multiply-add, so that the GPU rounds as the CPU does.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")


def cuda_source() -> str:
    """The .cu files and what they include as one text, so that CuPy's cache sees a change in any of them."""
    folder, included = library_path().with_name("_cuda"), set()

    def text_of(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        text = (folder / name).read_text().replace("#pragma once\n", "")
        return re.sub(r'^#include "(.+)"\n', lambda line: text_of(line[1]), text, flags=re.MULTILINE)

    return "".join(text_of(path.name) for path in sorted(folder.glob("*.cu")))


class PinnedMemory:
    """Gives arrays from a pool of its own, which goes back to the driver with it. Any thread may call it."""

    def __init__(self, device_id: int) -> None:
        self._cuda, self._device_id = require("cupy", "cuda13").cuda, device_id
        self._pool = self._cuda.PinnedMemoryPool()

    def take(self, size: int) -> NDArray[np.uint8]:
        self._cuda.runtime.setDevice(self._device_id)  # or a reading thread would open a context on GPU 0
        return np.frombuffer(self._pool.malloc(size), np.uint8, size)


@cache
def _kernel(name: str, device_id: int) -> Any:
    return _module().get_function(name)


@cache
def _module() -> Any:
    return require("cupy", "cuda13").RawModule(code=cuda_source(), options=NVRTC_OPTIONS)


class CudaBackend(Launcher):
    """Queues a batch on a GPU, and returns without waiting. One thread at a time may call it, inside `on_stream`."""

    export = methodcaller("__dlpack__", stream=-1)  # -1 asks for no synchronisation: DALI reads it on this same stream

    def __init__(self, device_id: int) -> None:
        self._cupy = require("cupy", "cuda13")
        self.device_id = device_id
        self.after_decoding: Callable[[], object] = lambda: None  # called once the decoder's kernels are queued
        # A pool of its own, so that the memory goes back to the driver with the back end.
        self._pool = self._cupy.cuda.MemoryPool()
        self._pinned = PinnedMemory(device_id)
        # Each stream has its own, since only work on one stream is sure to be done with a buffer before its next use.
        self._buffers: dict[tuple[int, str], Any] = {}
        self._uploading: deque[tuple[Any, Any]] = deque()

    @contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        cuda = self._cupy.cuda
        with cuda.Device(self.device_id), self._wrapped(stream):
            yield

    def _wrapped(self, stream: int) -> Any:
        cuda = self._cupy.cuda
        if hasattr(cuda.Stream, "from_external"):  # CuPy 14 adds this, and deprecates ExternalStream
            return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
        return cuda.ExternalStream(stream, self.device_id)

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
        if key not in self._buffers or self._buffers[key].mem.size < size:
            self._buffers.pop(key, None)
            self._pool.free_all_blocks()
            self._buffers[key] = self._pool.malloc(size + size // 4)  # with room, since regrowing stalls the GPU
        return int(self._buffers[key].ptr)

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
        """Some bytes, and their address."""
        array = self._cupy.empty(size, np.uint8)
        return array, array.data.ptr
