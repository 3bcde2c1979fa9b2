"""Runs the kernels' one pass over a finished batch: it normalises and erases a transform's result, and mixes."""

from dataclasses import dataclass

import numpy as np
import torch

from .._engine.backends import cpu, cuda
from .._engine.backends.native import BATCH_PASS
from .._engine.plan.operations import OPERATION
from ..recipe import Recipe
from .mixing import Mix

DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.uint8)  # as in kernels/table.h


@dataclass(frozen=True)
class BatchPass:
    recipe: Recipe
    mix: Mix
    channels_last: bool
    threads: int
    # Where the pass erases: the bytes of each sample's OPERATION records, and the noise in the batch's type.
    erasing: tuple[torch.Tensor, ...] = ()

    def run(self, images: torch.Tensor, transformed: torch.Tensor | None = None) -> None:
        """Fills `images` from `transformed`, if given, and mixes them in place. A GPU uses the current stream."""
        if not images.numel() or (transformed is None and self.mix.share == 1):
            return
        count, _, height, width = images.shape
        fields = {"images": images.data_ptr(), "count": count, "height": height, "width": width}
        fields |= {"type": DTYPES.index(images.dtype), "channels_last": self.channels_last}
        if transformed is not None:
            memory_format = torch.channels_last if self.channels_last else torch.contiguous_format
            transformed = transformed.contiguous(memory_format=memory_format)
            fields["transformed"] = transformed.data_ptr()
        if self.erasing:
            operations, noise = (each.to(images.device) for each in self.erasing)
            fields |= {"operations": operations.data_ptr(), "noise": noise.data_ptr()}
            fields["operations_each"] = operations.shape[1] // OPERATION.itemsize
        if self.mix.share != 1:
            rows, columns = self.mix.box or (slice(None), slice(None))
            fields["top"], fields["bottom"], _ = rows.indices(height)
            fields["left"], fields["right"], _ = columns.indices(width)
            fields["swaps"] = bool(self.mix.box)
        record = np.zeros((), BATCH_PASS)
        record[list(fields)] = tuple(fields.values())
        record[["mean", "std", "weight"]] = self.recipe.mean, self.recipe.std, 1 - self.mix.share
        if images.is_cuda:
            with torch.cuda.device(images.device):
                cuda.pass_over_batch(record, images.device.index, torch.cuda.current_stream().cuda_stream)
        else:
            cpu.pass_over_batch(record, self.threads)
