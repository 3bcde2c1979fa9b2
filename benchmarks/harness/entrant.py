"""One contender, inside its own process. The harness calls these methods by name."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from time import perf_counter
from typing import Any

import torch

from ..peers.contenders import Contender
from ..peers.workload import Stream, Workload
from . import page_cache
from .training import training_step
from .turns import Timing, take_turn


class Entrant:
    def __init__(self, contender: Contender, work: Workload) -> None:
        self._contender, self._work = contender, work
        self._on_gpu = work.device != "cpu"
        self._gpu_bytes = self._peak_gpu_bytes = 0
        self._stream: Stream

    def prepare(self) -> None:
        """Does the untimed setup that precedes building a loader: imports, any data conversion, the CUDA context."""
        module = import_module(f"..peers.{self._contender.module}", __package__)
        self._opener = getattr(module, self._contender.opener)
        if hasattr(module, "prepare"):
            module.prepare(self._work)
        torch.manual_seed(self._work.seed + self._work.shard)
        torch.set_num_threads(1)  # idle OpenMP threads spin, on the workers' cores
        if self._on_gpu:
            torch.cuda.set_device(self._work.device)
            torch.zeros(1, device=self._work.device).item()

    def open(self) -> float:
        """Builds the loader, and returns the seconds until its first batch."""
        with self._watching_gpu():
            start = perf_counter()
            self._stream = self._opener(self._work, **self._contender.options)
            next(self._stream.batches)
            self._synchronise()
            return perf_counter() - start

    def process_ids(self) -> list[int | None]:
        return [os.getpid(), *(worker.pid for worker in multiprocessing.active_children())]

    def load_files(self) -> None:
        page_cache.load(self._stream.files())

    def drop_files(self) -> None:
        page_cache.drop(self._stream.files())

    def warm_turn(self, seconds: float) -> Timing:
        with self._watching_gpu():
            return take_turn(self._stream, seconds, synchronise=self._synchronise)

    def cold_turn(self, seconds: float) -> Timing:
        """Drops the files from the page cache after each pass, or a small dataset would be cached again."""
        epoch = self._work.images // self._work.shards
        served = self._stream.backlog * self._work.batch_size

        def drop_after_each_pass(_: Any, labels: Any) -> None:
            nonlocal served
            served += len(labels)
            if served >= epoch:
                served %= epoch
                self.drop_files()

        return take_turn(self._stream, seconds, consume=drop_after_each_pass, synchronise=self._synchronise)

    def training_turn(self, seconds: float, model: str) -> Timing:
        """The model is built for each turn, since a GPU could not hold a model for every contender."""
        torch.set_num_threads(self._work.threads)
        step = training_step(model, torch.device(self._work.device), self._work.classes)
        step(*next(self._stream.batches))  # warm-up: the first step is slow, and would let the queues fill
        self._synchronise()
        timing = take_turn(self._stream, seconds, consume=step, synchronise=self._synchronise)
        del step
        torch.cuda.empty_cache()
        torch.set_num_threads(1)
        return timing

    def peak_gpu_bytes(self) -> int | None:
        return self._peak_gpu_bytes if self._on_gpu else None

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.batches.close()

    def _synchronise(self) -> None:
        """Waits only for the trainer's CUDA stream, so that the loader's streams keep running."""
        if self._on_gpu:
            torch.cuda.current_stream().synchronize()

    @contextmanager
    def _watching_gpu(self) -> Iterator[None]:
        """Tracks free GPU memory, since torch counts neither DALI's nor CuPy's. Other contenders are idle meanwhile."""
        free = torch.cuda.mem_get_info()[0] if self._on_gpu else 0
        yield
        if self._on_gpu:
            self._gpu_bytes += free - torch.cuda.mem_get_info()[0]
            self._peak_gpu_bytes = max(self._peak_gpu_bytes, self._gpu_bytes)
