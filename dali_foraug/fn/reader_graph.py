"""The part of a DALI graph that receives a Source's steps, decodes them, and passes them to the kernels."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._engine.backends import Backend
from .._engine.dali import dali
from .._engine.dali.decode import (
    DecoderArguments,
    decoded_jpegs,
    decoder_arguments,
    decodes_windows,
    jpeg_inputs,
    work_of,
)
from .._engine.dali.operator import kernel_operator
from .._engine.dali.tuning import gpu_decoder_settings
from .._engine.feed import Fetched, Step
from .._engine.feed.faults import naming_images
from .._engine.feed.memory import check_memory
from ..errors import UsageError
from .hosting import render_images
from .source import Source

Images = NDArray[np.void]  # IMAGE records
Column = tuple[Any, Callable[[Step], NDArray[Any]]]  # DALI's type, and how to get a number for each sample


class ReaderGraph:
    """Adds a source and its decoders to the current graph. `kernels` then adds the operator that makes the pixels.

    `values` has a CPU node for the labels, and then one for each column. `parts` is 1 for the backgrounds alone, and 2
    for the foregrounds too.
    """

    def __init__(
        self,
        source: Source,
        pipeline: Any,
        columns: Sequence[Column],
        *,
        parts: int,
        device: str,
        decoder_options: Mapping[str, Any] | None,
    ) -> None:
        feed, gpu = source.feed, pipeline.device_id if device == "gpu" else None
        self._source, self._threads, self._parts = source, pipeline.num_threads, parts
        label_type = dali.types.FLOAT if feed.targets and feed.targets.dtype == np.float32 else dali.types.INT64
        self._columns = columns = [(label_type, attrgetter("labels")), *columns]
        if device == "cpu" or gpu is not None:
            check_memory(feed, gpu, windows=feed.decoder != "dali" or decodes_windows(device))
        self._arguments: DecoderArguments | None = None  # for DALI's decoder
        if feed.decoder == "dali":
            tuned = gpu_decoder_settings(feed.split, gpu, self._threads) if device == "gpu" else {}
            self._arguments = decoder_arguments(device, tuned, decoder_options)

        image_types = self._arguments.input_types * parts if self._arguments else [dali.types.UINT8]
        types = [dtype for dtype, _ in columns] + image_types
        fed = dali.fn.external_source(
            self._inputs, num_outputs=len(types), dtype=types, batch_info=True, no_copy=feed.decoder == "dali"
        )
        fed_values, fed_images = fed[: len(columns)], fed[len(columns) :]
        if self._arguments:
            each = len(self._arguments.input_types)
            self._images = [decoded_jpegs(fed_images[part * each :], self._arguments) for part in range(parts)]
        else:
            self._images = [fed_images[0].gpu() if device == "gpu" else fed_images[0]]

        # Copied, since DALI does not own the fed memory. preserve=True stops DALI's warning about unused outputs.
        self.values = [dali.fn.copy(fed_values[0], preserve=True, name=source.checkpoint.operator_name)]
        self.values += [dali.fn.copy(node, preserve=True) for node in fed_values[1:]]
        if self.values[0].source.inputs[0].name != fed_values[0].name:  # a branch splits the batch, but not our plan
            raise UsageError(
                "fn.reader and fn.pairs cannot be called inside a branch. "
                "Call them before the if, and use their outputs inside."
            )

    def _inputs(self, batch: Any) -> "_Inputs":
        fetched = self._source.step_for(batch)
        step = fetched.step
        values = [np.ascontiguousarray(column(step)) for _, column in self._columns]
        fed: list[Any] = [each[:, None] if each.ndim == 1 else each for each in values]  # as DALI's readers give labels
        if self._arguments:
            for part in range(self._parts):  # a sample with no foreground gets a blank one
                fed += jpeg_inputs(fetched, step.jpegs[:, part], self._arguments)
        else:  # a dummy pixel for each sample schedules the operator and sets its device
            fed.append(np.zeros((len(step.table), 1, 1, 1), np.uint8))
        return _Inputs(fed, lambda: self._source.unrendered.append(fetched))

    def kernels(self, render: Callable[[Backend, Fetched, list[Images]], list[Any]], layouts: list[str]) -> list[Any]:
        def render_next(backend: Backend, images: list[Images]) -> list[Any]:
            fetched = self._source.unrendered.popleft()
            with naming_images(self._source.feed.split, fetched.step):
                return render(backend, fetched, images)

        outputs = kernel_operator(render_next, self._images, layouts=layouts, threads=self._threads)
        return list(outputs) if len(layouts) > 1 else [outputs]

    def render(self, backend: Backend, fetched: Fetched, images: list[Images], **extras: bool) -> list[list[Any]]:
        work = work_of(fetched, images, self._arguments) if self._arguments else fetched.encoded()
        return render_images(backend, work, noise=None, **extras)


class _Inputs:
    """Queues a step only when DALI reads its inputs, since DALI drops them if another source ends or fails."""

    def __init__(self, inputs: list[Any], on_taking: Callable[[], None]) -> None:
        self._inputs, self._on_taking = inputs, on_taking

    def __getitem__(self, index: int) -> Any:
        if index == 0:
            self._on_taking()
        return self._inputs[index]
