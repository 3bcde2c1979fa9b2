"""ForAugLoader under Hugging Face's Accelerate."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import accelerate
import torch
from accelerate import Accelerator
from accelerate.utils import find_batch_size, gather_object, recursively_apply, send_to_device

from .._support.checks import count_from_zero
from ..errors import UsageError, require_version
from ..loader import ForAugLoader
from .parallelism import check_replicas
from .wrapper import LoaderWrapper

__all__ = ["ForAugAccelerator"]


class ForAugAccelerator(Accelerator):
    """An Accelerator whose `prepare` also takes ForAugLoaders. Other loaders behave as they always do.

    Gradient accumulation detects the end of a prepared loader, `gather_for_metrics` gives each image once and in order,
    `skip_first_batches` decodes nothing, and `save_state` keeps a training loader's epoch and position.

    On several processes, a prepared scheduler needs `step_scheduler_with_optimizer` to be given. False steps it once a
    call, for a schedule sized by `len(loader)`. True steps it `num_processes` times an update, as Accelerate does.
    """

    _has_foraug_loader = _has_training_loader = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_version(accelerate, "1.3")
        super().__init__(*args, **kwargs)
        self._knows_schedule = "step_scheduler_with_optimizer" in kwargs

    def prepare(self, *args: Any, device_placement: list[bool | None] | None = None) -> Any:
        wrapped = (
            self.prepare_data_loader(each, placed) if isinstance(each, ForAugLoader) else each
            for each, placed in zip(args, device_placement or [None] * len(args), strict=True)
        )
        prepared = super().prepare(*wrapped, device_placement=device_placement)
        self._check_schedule()  # DeepSpeed's schedulers do not go through prepare_scheduler
        return prepared

    def prepare_scheduler(self, scheduler: Any) -> Any:
        prepared = super().prepare_scheduler(scheduler)
        self._check_schedule()
        return prepared

    def _check_schedule(self) -> None:
        """Accelerate expects a schedule sized by all ranks' batches, and a ForAugLoader's length is one rank's."""
        if self._has_training_loader and self._schedulers and self.num_processes > 1 and not self._knows_schedule:
            raise UsageError(
                f"Accelerate would step the scheduler {self.num_processes} times an update, so a schedule sized by "
                "len(loader) would end early. Give ForAugAccelerator step_scheduler_with_optimizer=False to step it "
                "once a call, or True if you have multiplied its length by num_processes."
            )

    def prepare_data_loader(
        self, data_loader: Any, device_placement: bool | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        if isinstance(data_loader, PreparedLoader):
            return data_loader
        if not isinstance(data_loader, ForAugLoader):
            return super().prepare_data_loader(data_loader, device_placement, *args, **kwargs)
        self._has_foraug_loader = True
        if data_loader.training:
            self._has_training_loader = True
            self._check_schedule()
            self.register_for_checkpointing(data_loader)
        moves = self.device_placement if device_placement is None else device_placement
        return PreparedLoader(data_loader, self, moves_batches=moves)

    def skip_first_batches(self, dataloader: Any, num_batches: int = 0) -> Any:
        if isinstance(dataloader, PreparedLoader):
            return dataloader.from_batch(num_batches)
        return super().skip_first_batches(dataloader, num_batches)

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        # No loader is active after a loop, when a script may gather everything that each rank collected.
        if self._has_foraug_loader and isinstance(self.gradient_state.active_dataloader, _Iteration | None):
            return gather_samples(self, input_data, use_gather_object)
        return super().gather_for_metrics(input_data, use_gather_object)


@dataclass(eq=False)
class _Iteration:
    """The attributes that Accelerate's gradient state reads from the active loader."""

    full_batch: int
    samples: int = 0  # in this rank's current batch
    end_of_dataloader: bool = False
    remainder: int = 0  # no sample is padding


class PreparedLoader(LoaderWrapper):
    """Wraps a ForAugLoader to tell Accelerate where the epoch ends. Attributes are forwarded to the loader."""

    def __init__(
        self, loader: ForAugLoader, accelerator: Accelerator, first_batch: int | None = None, moves_batches: bool = True
    ) -> None:
        for name in ("split_batches", "dispatch_batches"):
            if getattr(accelerator, name):
                raise UsageError(f"each rank's ForAugLoader makes its own batches. Leave out Accelerate's {name}.")
        if config := getattr(accelerator, "parallelism_config", None):  # since Accelerate 1.10
            check_replicas(loader, accelerator.num_processes // (config.tp_size * config.cp_size))
        super().__init__(loader, _accelerator=accelerator, _first_batch=first_batch, _moves_batches=moves_batches)

    def __len__(self) -> int:
        return max(len(self.loader) - (self._first_batch or 0), 0)

    def from_batch(self, number: int) -> "PreparedLoader":
        """Returns a loader that starts at batch `number`, counted from the epoch's start even after a restore."""
        first_batch = count_from_zero("num_batches", number)
        return PreparedLoader(self.loader, self._accelerator, first_batch, self._moves_batches)

    def __iter__(self) -> Iterator[Any]:
        loader, state = self.loader, self._accelerator.gradient_state
        if not len(self):
            return
        if self._first_batch is not None:
            loader.seek(self._first_batch)
        iteration = _Iteration(loader.batch_size)
        state._add_dataloader(iteration)
        try:
            for batch in (batches := iter(loader)):
                iteration.samples = find_batch_size(batch)
                iteration.end_of_dataloader = length_hint(batches) == 0
                yield send_to_device(batch, self._accelerator.device) if self._moves_batches else batch
        finally:
            state._remove_dataloader(iteration)


def gather_samples(accelerator: Accelerator, data: Any, use_gather_object: bool = False) -> Any:
    """Gathers per-sample values from all ranks, in the dataset's order. The ranks' sample counts may differ."""
    iteration = accelerator.gradient_state.active_dataloader

    def own(values: Any) -> Any:
        # Callers repeat a batch's loss to the full batch size, even where the batch is short.
        return values[: iteration.samples] if iteration and len(values) == iteration.full_batch else values

    def gather_tensor(tensor: torch.Tensor) -> torch.Tensor:
        tensor = own(torch.atleast_1d(tensor))
        counts = accelerator.gather(torch.tensor([len(tensor)], device=tensor.device))
        padded = tensor.new_zeros(int(counts.max()), *tensor.shape[1:])
        padded[: len(tensor)] = tensor
        # The loader assigns images to the ranks round-robin, so interleaving restores the order.
        in_turn = accelerator.gather(padded).view(len(counts), *padded.shape).transpose(0, 1)
        return in_turn[torch.arange(len(padded), device=tensor.device)[:, None] < counts]

    if not use_gather_object and _holds_only_tensors(data):
        return recursively_apply(gather_tensor, data)
    ranks = gather_object([own(data)])
    return [values[place] for place in range(max(map(len, ranks))) for values in ranks if place < len(values)]


def _holds_only_tensors(data: Any) -> bool:
    try:
        recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        return False
    return True
