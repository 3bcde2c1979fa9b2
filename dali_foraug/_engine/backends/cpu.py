"""Runs the C++ kernels."""

import ctypes
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from operator import methodcaller

import numpy as np
from numpy.typing import NDArray

from ..._support.instruction_set import InstructionSet, instruction_set
from ..._support.library import library
from .native import EncodedWork, Target, View, Work
from .recycling import Recycler

_CACHE_LINE = 64  # a SIMD vector that straddles two cache lines takes twice as long to load or store
_ROW_OVERRUN = 128  # the bytes that the decoder may write past a row's end


class Output(ctypes.Structure):
    """Mirrors Output in kernels/table.h."""

    _fields_ = (
        ("images", ctypes.c_void_p),
        ("masks", ctypes.c_void_p),
        ("boxes", ctypes.c_void_p),
        ("levels", ctypes.c_void_p),
        ("noise", ctypes.c_void_p),
        ("element_size", ctypes.c_int),
        ("channels_last", ctypes.c_int),
    )


def _output_for(target: Target) -> Output:
    levels, noise = target.levels, 0 if target.noise is None else target.noise.ctypes.data
    addresses = target.images, target.masks, target.boxes, levels.ctypes.data, noise
    return Output(*addresses, levels.itemsize, target.channels_last)


class BoundView(ctypes.Structure):
    """Mirrors BoundView in kernels/cpu/render.cpp."""

    _fields_ = (("jobs", ctypes.c_void_p), ("stages", ctypes.c_void_p), ("output", Output))


class CpuBackend:
    """Renders a batch on `threads` threads, and returns when the batch is done. Not thread-safe."""

    export = methodcaller("__dlpack__")

    def __init__(self, threads: int, instructions: InstructionSet | None = None) -> None:
        self.threads, self._instructions = threads, instruction_set() if instructions is None else instructions
        self.decoding_share = 0.0  # decoding's share of the last batch's time, as it is interleaved with rendering
        self._scratch = np.empty(0, np.uint8)
        self.staging = Recycler(most_kept=4).take

    def on_stream(self, stream: int) -> AbstractContextManager[None]:
        return nullcontext()

    def render(self, work: Work | EncodedWork, target: Target) -> None:
        encoded, decoder_bytes = (0, 0), 0
        if isinstance(work, EncodedWork):
            data = work.data
            decodes, work, decoder_bytes, _ = work.bind(one_at_a_time=True)
            encoded = decodes.ctypes.data, data.ctypes.data
        jobs, stages, job_bytes = work.bind(target, one_at_a_time=True)
        threads = min(self.threads, len(jobs))
        self.decoding_share = library().render(
            jobs.ctypes.data,
            stages.ctypes.data,
            len(jobs),
            work.masks.ctypes.data,
            *encoded,
            self._room_for(threads * (job_bytes + decoder_bytes)),
            job_bytes,
            decoder_bytes,
            ctypes.byref(_output_for(target)),
            threads,
            self._instructions,
        )

    def render_views(self, work: Work | EncodedWork, views: Sequence[View], targets: Sequence[Target]) -> None:
        """A thread decodes one sample's JPEGs and makes all its views, so the pixels stay in that core's cache."""
        if isinstance(work, Work):
            for view, target in zip(views, targets, strict=True):
                self.render(view.work_from(work), target)
            return
        samples, threads = len(views[0].table), min(self.threads, len(views[0].table))
        decodes, shared, decoder_bytes, _ = work.bind(one_at_a_time=True)
        images = np.stack([shared.backgrounds, shared.foregrounds], axis=1)
        pixel_bytes = _place_in_turn(images.reshape(samples, -1))
        shared = replace(shared, backgrounds=images[:, 0], foregrounds=images[:, 1])
        bound = [
            view.work_from(shared).bind(each, one_at_a_time=True) for view, each in zip(views, targets, strict=True)
        ]
        records = (BoundView * len(views))()
        for number, ((jobs, stages, _), target) in enumerate(zip(bound, targets, strict=True)):
            records[number] = BoundView(jobs.ctypes.data, stages.ctypes.data, _output_for(target))
        # Decoding ends before the first view begins, so the decoder and the views can share scratch memory.
        working_bytes = max(decoder_bytes, *(job_bytes for _, _, job_bytes in bound))
        self.decoding_share = library().render_views(
            records,
            len(views),
            samples,
            shared.masks.ctypes.data,
            decodes.ctypes.data,
            images.ctypes.data,
            images.size // samples,
            work.data.ctypes.data,
            self._room_for(threads * (working_bytes + pixel_bytes)),
            working_bytes,
            pixel_bytes,
            threads,
            self._instructions,
        )

    def _room_for(self, size: int) -> int:
        if len(self._scratch) < size:
            room = np.empty(size + _CACHE_LINE, np.uint8)
            self._scratch = room[-room.ctypes.data % _CACHE_LINE :][:size]
        return int(self._scratch.ctypes.data)

    def allocate(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Returns a new buffer of `size` bytes, and its address."""
        array = np.empty(size, np.uint8)
        return array, array.ctypes.data


def pass_over_batch(record: NDArray[np.void], threads: int) -> None:
    """Runs a BATCH_PASS. Any thread may call it."""
    library().pass_over_batch(record.ctypes.data, threads, instruction_set())


def _place_in_turn(images: NDArray[np.void]) -> int:
    """Lays out each sample's IMAGE records end to end in one buffer. Returns the most bytes that a sample needs."""
    heights, widths = np.moveaxis(images["size"].astype(np.int64), -1, 0)
    images["strides"][..., 0] = pitches = (4 * widths + _CACHE_LINE - 1) & -_CACHE_LINE
    ends = (sizes := heights * pitches).cumsum(axis=1)
    images["data"], images["channels"] = ends - sizes, 4
    return int(ends.max()) + _ROW_OVERRUN
