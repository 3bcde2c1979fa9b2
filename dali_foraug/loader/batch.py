"""A step's tensors, on their way from the loader's thread and stream to the trainer's."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .stats import Timestamp
from .transform import PendingTransform, Transform


@dataclass(frozen=True)
class BatchFormat:
    """How the trainer wants a batch."""

    outputs: Sequence[str]
    keys: Sequence[str] | None  # of a dict batch
    listed: Sequence[str]  # the outputs that have a tensor for each view


@dataclass(frozen=True)
class Batch:
    """On a GPU the tensors hold their values once the last of the `timestamps` has passed."""

    tensors: Mapping[str, Sequence[torch.Tensor]]  # by output: one, or one for each view
    format: BatchFormat
    unfinished: Sequence[PendingTransform] = ()  # for each view, if the user's transform is still to come
    timestamps: tuple[Timestamp, ...] = ()  # when it was started, decoded and finished

    def __len__(self) -> int:
        return len(next(self._every_tensor()))

    def claim(self) -> "Batch":
        """Makes it safe to use on the caller's stream, without blocking the host."""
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
            yield from (tensor for tensor in (view.mean_and_std, view.erasures) if tensor is not None)
