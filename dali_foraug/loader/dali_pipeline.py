"""The loader's DALI pipeline: one graph for the CPU and the GPU."""

import re
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._engine.backends import Backend
from .._engine.backends.cuda import CudaBackend
from .._engine.dali import dali
from .._engine.dali.decode import DecoderArguments, decoded_together, decoder_arguments, work_of_together
from .._engine.dali.forks import abandon_after_fork
from .._engine.dali.operator import kernel_operator
from .._engine.dali.tuning import gpu_decoder_settings
from .._engine.feed import Feed, Fetched
from .._engine.feed.faults import find_undecodable, naming_images
from ..errors import ForAugError, UsageError
from .batch import Batch
from .maker import BatchMaker
from .pipeline import Request
from .stats import Stats
from .streams import loaders_stream, mark, producers_backend

_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|out of memory|can't allocate \d+ bytes|cannot allocate memory|allocat(ion|or) fail\w*", re.IGNORECASE
)
_STEPS_IN_FLIGHT = 2  # one is fed while the other is decoded


@dataclass
class _InFlight:
    """A step between being fed to DALI and being handed out."""

    request: Request
    fetched: Fetched
    fed_at: float
    seconds_in_dali: float = 0.0  # on the host's clock
    outcome: Batch | Exception | None = None


class _Callbacks:
    """The graph's callbacks. They are separate from DaliPipeline, which DALI would otherwise keep alive."""

    def __init__(self, feed: Feed, maker: BatchMaker, arguments: DecoderArguments) -> None:
        self.feed, self.maker, self.arguments = feed, maker, arguments
        self.rendered_at = 0.0
        self.request: Request
        self.upcoming: Generator[Fetched, None, None]
        # Only tensors pass through DALI. DALI keeps the steps in order, so these queues can carry their metadata.
        self.unfinished: deque[_InFlight] = deque()
        self.unrendered: deque[_InFlight] = deque()

    def source(self) -> Fetched:
        entry = _InFlight(self.request, next(self.upcoming), time.perf_counter())
        entry.outcome = entry.fetched.error
        self.unfinished.append(entry)
        self.unrendered.append(entry)
        return entry.fetched

    def render(self, backend: Backend, images: list[NDArray[np.void]]) -> list[list[Any]]:
        entry = self.unrendered.popleft()
        # DALI has no timer. Assume that decoding starts once the step is fed and the previous step is rendered.
        entry.seconds_in_dali = time.perf_counter() - max(entry.fed_at, self.rendered_at)
        if entry.outcome is None and entry.request is self.request:
            try:
                with naming_images(self.feed.split, entry.fetched.step):
                    entry.outcome = self._made(backend, entry, images[0])
            except Exception as error:  # above all out-of-memory errors, which DALI would reduce to text
                entry.outcome = error
        self.rendered_at = time.perf_counter()
        # DALI would copy whatever we return, so return empty samples and keep the real batch in `entry.outcome`.
        return [[backend.allocate(1)[0][:0]] * len(images[0])]

    def _made(self, backend: Backend, entry: _InFlight, images: NDArray[np.void]) -> Batch:
        work, step = work_of_together(entry.fetched, images, self.arguments), entry.fetched.step
        if not isinstance(backend, CudaBackend):
            return self.maker.make(backend, step, work, mixing=entry.request.mixing)
        # ExternalStream treats 0, the default stream, as "pick a stream", but DALI never uses the default stream.
        ours, dalis = loaders_stream(self.maker.device), torch.cuda.ExternalStream(backend.stream, self.maker.device)
        started = mark(ours)  # recorded first, so that DALI's remaining GPU work counts as decoding
        ours.wait_stream(dalis)
        try:
            with torch.cuda.stream(ours):
                batch = self.maker.make(backend, step, work, mixing=entry.request.mixing)
        finally:
            dalis.wait_stream(ours)  # DALI must not reuse the decoded images' memory until the kernels finish
        return replace(batch, timestamps=(started, *batch.timestamps[1:]))


class DaliPipeline:
    """A Pipeline in which DALI decodes, and then calls the kernels as its operator."""

    def __init__(
        self,
        feed: Feed,
        maker: BatchMaker,
        is_cancelled: Callable[[], bool],
        *,
        stats: Stats,
        threads: int,
        decoder_options: Mapping[str, Any],
    ) -> None:
        self._is_cancelled, self._option_names = is_cancelled, list(decoder_options)
        self._device, self._stats, self._has_run = maker.device, stats, False
        device = "gpu" if maker.device.type == "cuda" else "cpu"
        self._backends: dict[int, Backend] = {}  # by device id. The operator creates the CPU back end
        if device == "gpu":
            self._backends[maker.device.index] = producers_backend(maker.device)
        self._pipeline = dali.Pipeline(
            batch_size=feed.sharding.batch_size * feed.most_jpegs_per_sample,
            num_threads=threads,
            device_id=maker.device.index,
            prefetch_queue_depth=_STEPS_IN_FLIGHT,
        )
        abandon_after_fork(self._pipeline)
        tuned = gpu_decoder_settings(feed.split, maker.device.index, threads) if device == "gpu" else {}
        self._callbacks = callbacks = _Callbacks(feed, maker, decoder_arguments(device, tuned, decoder_options))
        with self._pipeline:
            images = decoded_together(callbacks.source, callbacks.arguments)
            done = kernel_operator(callbacks.render, [images], layouts=[""], threads=threads, cache=self._backends)
            self._pipeline.set_outputs(done)

    def seek(self, request: Request) -> None:
        self._callbacks.request = request
        self._callbacks.upcoming = self._callbacks.feed.fetched(
            request.cursor, is_cancelled=self._is_cancelled, count_seconds=self._stats.count_reading
        )

    def close(self) -> None:
        del self._pipeline  # waits for the steps in flight
        # DALI's graph has reference cycles, which would keep threads, files and batches alive until a collection.
        self._backends.clear()
        vars(self._callbacks).clear()

    def next_batch(self) -> Batch:
        callbacks = self._callbacks
        stream = loaders_stream(self._device) if self._device.type == "cuda" else None
        while True:
            try:
                self._pipeline.run(stream)  # without a stream DALI would busy-wait for the GPU
            except Exception as error:
                # These frames hold the pipeline. DALI would hang if garbage collection freed it inside an operator.
                traceback.clear_frames(error.__traceback__)
                if not isinstance(error, RuntimeError):
                    raise
                raise self._explained(error) from error
            entry, self._has_run = callbacks.unfinished.popleft(), True
            # On a GPU both branches wait for the step to finish, since its bytes are freed next.
            if isinstance(entry.outcome, Batch):
                self._stats.count_when_made(entry.outcome.timestamps, decoding_before=entry.seconds_in_dali)
            elif stream:
                mark(stream).synchronize()
            if entry.request is callbacks.request and entry.outcome:
                if isinstance(entry.outcome, Exception):
                    raise entry.outcome
                return entry.outcome

    def _explained(self, error: RuntimeError) -> Exception:
        text = " ".join(str(error).split())
        if shortage := _OUT_OF_MEMORY.search(text):
            return MemoryError(f"DALI says {shortage[0]!r}")
        if named_options := [name for name in self._option_names if name in text]:
            return UsageError(f"DALI refuses {named_options[0]!r} in decoder_options: {text}")
        feed, pending = self._callbacks.feed, [entry for entry in self._callbacks.unfinished if not entry.fetched.error]
        for entry in pending:
            if named := find_undecodable(feed.split, entry.fetched):
                return named
        keys = [feed.split.keys[row] for entry in pending[:1] for row in entry.fetched.step.source_rows[:3, 1]]
        where = f" on the batch that starts with {', '.join(keys)}" if keys else ""
        # A failure of the very first step may be a missing driver or library, which doctor can find.
        remedy = "" if self._has_run else " Run dali-foraug doctor."
        return ForAugError(f'DALI failed{where}: {text}{remedy} decoder="builtin" does without DALI.')
