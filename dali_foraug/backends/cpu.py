"""Runs the C++ kernels."""

import ctypes
from contextlib import AbstractContextManager, nullcontext
from operator import methodcaller

import numpy as np
from numpy.typing import NDArray

from ..instruction_set import InstructionSet, instruction_set
from ..library import library
from .native import EncodedWork, Target, Work
from .recycling import Recycler

_CACHE_LINE = 64  # a vector that straddles two takes twice as long to load or store


class Output(ctypes.Structure):
    """Mirrors Output in kernels/table.h."""

    _fields_ = (
        ("images", ctypes.c_void_p),
        ("masks", ctypes.c_void_p),
        ("levels", ctypes.c_void_p),
        ("noise", ctypes.c_void_p),
        ("element_size", ctypes.c_int),
        ("channels_last", ctypes.c_int),
    )


class CpuBackend:
    """Renders a batch on `threads` threads, and returns when it is done. One thread at a time may call it."""

    export = methodcaller("__dlpack__")

    def __init__(self, threads: int, instructions: InstructionSet | None = None) -> None:
        self._threads, self._instructions = threads, instruction_set() if instructions is None else instructions
        self.decoding_share = 0.0  # of the last batch's time. Decoding and the kernels take turns within a sample
        self._scratch = np.empty(0, np.uint8)
        self.staging = Recycler(most_kept=4).take

    def on_stream(self, stream: int) -> AbstractContextManager[None]:
        return nullcontext()

    def render(self, work: Work | EncodedWork, target: Target) -> None:
        encoded, decoder_bytes = (0, 0), 0
        if isinstance(work, EncodedWork):
            data = work.data
            decodes, work, decoder_bytes = work.bind(one_at_a_time=True)
            encoded = decodes.ctypes.data, data.ctypes.data
        jobs, stages, job_bytes = work.bind(target, one_at_a_time=True)
        threads = min(self._threads, len(jobs))
        if len(self._scratch) < (size := threads * (job_bytes + decoder_bytes)):
            room = np.empty(size + _CACHE_LINE, np.uint8)
            self._scratch = room[-room.ctypes.data % _CACHE_LINE :][:size]
        levels, noise = target.levels, 0 if target.noise is None else target.noise.ctypes.data
        output = Output(target.images, target.masks, levels.ctypes.data, noise, levels.itemsize, target.channels_last)
        self.decoding_share = library().render(
            jobs.ctypes.data,
            stages.ctypes.data,
            len(jobs),
            work.masks.ctypes.data,
            *encoded,
            self._scratch.ctypes.data,
            job_bytes,
            decoder_bytes,
            ctypes.byref(output),
            threads,
            self._instructions,
        )

    def allocate(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Some bytes, and their address."""
        array = np.empty(size, np.uint8)
        return array, array.ctypes.data
