"""ForAugLoader under Lightning's Trainer. Fabric needs nothing from here."""

from collections.abc import Iterable, Iterator
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..loader import ForAugLoader

__all__ = ["prepare"]


def prepare(trainer: Any, loader: ForAugLoader) -> Iterable[Any]:
    """What to hand to `trainer` for this loader, from a dataloader hook or to `fit`.

    With it, a model may read `trainer.estimated_stepping_batches` and still resume in mid-epoch, and
    `overfit_batches` works.
    """
    if not any(isinstance(each, _LateRestore) for each in trainer.callbacks):
        trainer.callbacks.append(_LateRestore())
    return _SameBatches(loader) if trainer.overfit_batches else loader


class _LateRestore(Callback):
    """Lightning gives a loader its saved state while it sets the loader up.

    `estimated_stepping_batches` sets it up before the checkpoint has been read, which leaves that state waiting.
    """

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.fit_loop._load_combined_loader_states()  # does nothing unless a state is waiting


class _SameBatches:
    """The same batches in every epoch. It has no sampler, which `overfit_batches` would try to replace."""

    def __init__(self, loader: ForAugLoader) -> None:
        self._loader, self._start = loader, loader.state_dict()

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        self._loader.load_state_dict(self._start)
        yield from self._loader
