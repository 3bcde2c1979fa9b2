"""A step's tensors, as the producer thread and its CUDA stream hand them to the trainer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .stats import Timestamp
from .transform import PendingTransform, Transform


@dataclass(frozen=True)
class BatchFormat:
    """The structure of the tuple or dict that the trainer receives."""

    outputs: Sequence[str]
    keys: Sequence[str] | None  # a dict batch's keys, or None for a tuple
    listed: Sequence[str]  # the outputs that have a tensor for each view


@dataclass(frozen=True)
class Batch:
    """On a GPU the tensors are valid only once the last event in `timestamps` has completed."""

    tensors: Mapping[str, Sequence[torch.Tensor]]  # by output name: one tensor, or one for each view
    format: BatchFormat
    unfinished: Sequence[PendingTransform] = ()  # one for each view, until the user's transform has run
    timestamps: tuple[Timestamp, ...] = ()  # when the batch was started, decoded and finished

    def __len__(self) -> int:
        return len(next(self._every_tensor()))

    def claim(self) -> "Batch":
        """Makes the batch safe to use on the caller's current CUDA stream, without blocking the host."""
        if self.timestamps and isinstance(finished := self.timestamps[-1], torch.cuda.Event):
            stream = torch.cuda.current_stream(next(self._every_tensor()).device)
            stream.wait_event(finished)
            for tensor in self._every_tensor():
                tensor.record_stream(stream)
        return self

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        return replace(self, tensors={name: list(map(change, each)) for name, each in self.tensors.items()})

    def finished(self, transform: Transform | None) -> "Batch":
        if transform is None or not self.unfinished:
            return self
        views = zip(self.unfinished, self.tensors["images"], strict=True)
        images = [view.finish(images, transform) for view, images in views]
        return replace(self, tensors={**self.tensors, "images": images}, unfinished=())

    def formatted(self) -> Any:
        """The trainer's tuple or dict."""
        form, tensors = self.format, self.tensors
        values = tuple(list(tensors[name]) if name in form.listed else tensors[name][0] for name in form.outputs)
        return dict(zip(form.keys, values, strict=True)) if form.keys else values

    def _every_tensor(self) -> Iterator[torch.Tensor]:
        for each in self.tensors.values():
            yield from each
        for view in self.unfinished:
            yield from view.batch_pass.erasing
