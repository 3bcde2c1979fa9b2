"""Compiles the CUDA kernels with NVRTC and launches them through CuPy. Nothing here waits for the GPU."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import require
from ..library import library_path
from ..plan.scene import BLUR
from .native import Target, Work

# As in kernels/foraug.cu.
LANES, BAND = 32, 8
BLOCK = (LANES, BAND, 1)
# No fused multiply-add, so that the GPU rounds as the CPU does.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")

_MAX_BLOCKS_PER_SAMPLE = 64  # blocks loop, so one huge image does not give every sample thousands of idle ones
_PIXELS_PER_FINISH_BLOCK = 8 * LANES * BAND


def cuda_source() -> str:
    """As one text, so that CuPy's cache sees a change in any of the files."""
    folder = library_path().with_name("_cuda")
    names = ("table.h", "maths.h", "gpu_lines.h", "foraug.cu")
    lines = [line for name in names for line in (folder / name).read_text().splitlines()]
    return "\n".join(line for line in lines if not line.startswith(("#include", "#pragma once")))


def launches_for(table: NDArray[np.void]) -> list[tuple[str, tuple[int, int, int]]]:
    """The kernels that a batch needs, in order, with their grids."""
    background, patch = table["background"], table["object"]
    height, width = background["count"].max(axis=0).tolist()
    patch_height, patch_width = patch["count"].max(axis=0).tolist()
    needs_grey = np.any(table["jitter_factor"] != 1) or np.any(table["effect"] == BLUR)
    work = [
        ("fill_filters", 4, 1),
        ("narrow_object", int(patch["window_size"][:, 0].max()) if patch_height else 0, BAND),
        ("make_patch", patch_height, BAND),
        ("feather_columns", patch_width if table["feather_sigma"].any() else 0, LANES),
        ("narrow_background", int(background["window_size"][:, 0].max()), BAND),
        ("make_image", height, BAND),
        ("blur_columns_and_sum", width if needs_grey else 0, LANES),
        ("finish", height * width, _PIXELS_PER_FINISH_BLOCK),
    ]
    return [
        (name, (min(-(-items // per_block), _MAX_BLOCKS_PER_SAMPLE), len(table), 1))
        for name, items, per_block in work
        if items > 0
    ]


def kernel_arguments(jobs: int, masks: int, scratch: int, levels: int, target: Target) -> tuple[np.generic, ...]:
    addresses = (jobs, masks, scratch, target.images, target.masks, levels)
    return (*map(np.uint64, addresses), np.int32(target.levels.itemsize), np.int32(target.channels_last))


@cache
def _kernel(name: str, device_id: int) -> Any:
    return _module().get_function(name)


@cache
def _module() -> Any:
    return require("cupy", "cuda13").RawModule(code=cuda_source(), options=NVRTC_OPTIONS)


class CudaBackend:
    """Takes one call at a time, inside `on_stream`."""

    def __init__(self, device_id: int) -> None:
        self._cupy = require("cupy", "cuda13")
        self.device_id = device_id
        # A pool of its own, so that the memory goes back to the driver with the back end.
        self._pool = self._cupy.cuda.MemoryPool()
        self._scratch: dict[int, Any] = {}  # by stream: only one stream's order makes reuse safe
        self._uploading: deque[tuple[Any, Any]] = deque()

    @contextmanager
    def on_stream(self, stream: int) -> Iterator[None]:
        cuda = self._cupy.cuda
        foreign = SimpleNamespace(__cuda_stream__=lambda: (0, stream))
        with cuda.Device(self.device_id), cuda.Stream.from_external(foreign):
            yield

    @property
    def stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream().ptr)

    def render(self, work: Work, target: Target) -> None:
        jobs, scratch_bytes = work.bind(target, one_at_a_time=False)
        scratch = self._scratch_of(scratch_bytes)
        staged = self._upload([jobs, target.levels, work.masks])
        levels_at = staged.ptr + jobs.nbytes
        arguments = kernel_arguments(staged.ptr, levels_at + target.levels.nbytes, scratch, levels_at, target)
        for name, grid in launches_for(work.table):
            _kernel(name, self.device_id)(grid, BLOCK, arguments)

    def _upload(self, parts: list[NDArray[Any]]) -> Any:
        """One asynchronous copy, through pinned memory that is kept until the stream has read it."""
        cuda, size = self._cupy.cuda, sum(part.nbytes for part in parts)
        while self._uploading and self._uploading[0][0].done:
            self._uploading.popleft()
        pinned, stream = cuda.alloc_pinned_memory(size), cuda.get_current_stream()
        np.concatenate([part.view(np.uint8).ravel() for part in parts], out=np.frombuffer(pinned, np.uint8, size))
        staged = self._pool.malloc(1 << size.bit_length())  # few distinct sizes, so the pool stops growing
        staged.copy_from_host_async(pinned.ptr, size, stream)
        self._uploading.append((stream.record(), pinned))
        return staged

    def _scratch_of(self, size: int) -> int:
        stream = self.stream
        if stream not in self._scratch or self._scratch[stream].mem.size < size:
            self._scratch.pop(stream, None)
            self._pool.free_all_blocks()
            self._scratch[stream] = self._pool.malloc(size + size // 4)  # with room, since regrowing stalls the GPU
        return int(self._scratch[stream].ptr)

    def allocate(self, size: int) -> tuple[Any, int]:
        """Some bytes, and their address."""
        array = self._cupy.empty(size, np.uint8)
        return array, array.data.ptr

    def export(self, array: Any) -> Any:
        return array.__dlpack__(stream=-1)  # the consumer works on this same stream
