"""ForAugLoader under Lightning's Trainer and Fabric."""

from collections.abc import Iterable, Iterator
from typing import Any

import lightning
from lightning.fabric import Fabric
from lightning.pytorch import Callback, LightningModule, Trainer

from ..errors import UsageError, require_version
from ..loader import ForAugLoader
from .parallelism import check_replicas
from .wrapper import LoaderWrapper

__all__ = ["ForAugFabric", "prepare"]


class ForAugFabric(Fabric):
    """A Fabric whose `setup_dataloaders` also takes ForAugLoaders. Other loaders behave as they always do.

    A ForAugLoader is returned unwrapped, once its ranks and device are checked. Fabric's own wrapper counts epochs from
    0, which would undo a restored state.
    """

    def setup_dataloaders(
        self, *dataloaders: Any, use_distributed_sampler: bool = True, move_to_device: bool = True
    ) -> Any:
        options = {"use_distributed_sampler": use_distributed_sampler, "move_to_device": move_to_device}
        if not any(isinstance(each, ForAugLoader) for each in dataloaders):
            return super().setup_dataloaders(*dataloaders, **options)
        if len(dataloaders) > 1:
            return [self.setup_dataloaders(each, **options) for each in dataloaders]
        require_version(lightning, "2.2")
        (loader,) = dataloaders
        replicas = (getattr(self.strategy, "distributed_sampler_kwargs", None) or {}).get("num_replicas", 1)
        if use_distributed_sampler:
            check_replicas(loader, replicas)
            if loader.world_size < replicas:
                raise UsageError(
                    f"the loader was built for {loader.world_size} rank(s), and Fabric has {replicas}. "
                    "Build it after fabric.launch(), or pass use_distributed_sampler=False."
                )
        if move_to_device and loader.device != self.device:
            raise UsageError(
                f"the loader is on {loader.device}, and Fabric on {self.device}. "
                "Build it with device=fabric.device, or pass move_to_device=False."
            )
        return loader


def prepare(trainer: Any, loader: ForAugLoader) -> Iterable[Any]:
    """Returns the iterable to give `trainer` for this loader, from a dataloader hook or as an argument to `fit`.

    A model may then read `trainer.estimated_stepping_batches` and still resume in mid-epoch, every checkpoint restores
    what `set_recipe` chose, and `overfit_batches` works.
    """
    require_version(lightning, "2.2")
    if not any(isinstance(each, _LateRestore) for each in trainer.callbacks):
        trainer.callbacks.append(_LateRestore())
    if trainer.state.status == "running":  # before a run begins, the strategy may not know its ranks
        _check_replicas(trainer, loader)
    return _SameBatches(loader) if trainer.overfit_batches else loader


class _LateRestore(Callback):
    """Restores loader state in two cases where Lightning does not, and refuses a loader that does not fit the run.

    Lightning restores the state while setting a loader up, but `estimated_stepping_batches` does that before the
    checkpoint is read. It also never restores a state saved at an epoch's end, which holds `set_recipe`'s choices.
    """

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loop = trainer.fit_loop
        loop._load_combined_loader_states()  # does nothing unless a state is pending
        left, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
        loaders = loop._combined_loader.flattened if loop._combined_loader is not None else []
        for loader in loaders:
            if isinstance(loader, ForAugLoader):
                _check_replicas(trainer, loader)
                if len(loaders) == 1:  # of several, a short one may have started again
                    _check_steps_agree(loader, loop.epoch_loop.batch_progress.current.ready)
        for loader, state in zip((each for each in loaders if hasattr(each, "load_state_dict")), left, strict=False):
            if isinstance(loader, ForAugLoader) and state.get("set_recipe"):
                loader.load_state_dict(state)


def _check_replicas(trainer: Trainer, loader: ForAugLoader) -> None:
    if sharding := trainer.distributed_sampler_kwargs:
        check_replicas(loader, sharding["num_replicas"])


def _check_steps_agree(loader: ForAugLoader, done: int) -> None:
    """Lightning ends a resumed epoch by its own count of batches, and the loader resumes by a count of images."""
    coming = loader._position.next_pass()
    if done and coming.start.position and done + (left := coming.batches_left) != len(loader):
        raise UsageError(
            f"the checkpoint is {done} batches into an epoch that now has {len(loader)}, and {left} are left to serve. "
            "Resume with the batch size and the devices that it had, or from a checkpoint at an epoch's end."
        )


class _SameBatches(LoaderWrapper):
    """The same batches in every epoch."""

    def __init__(self, loader: ForAugLoader) -> None:
        super().__init__(loader, _epoch=loader.epoch)

    def __getattr__(self, name: str) -> Any:
        # `overfit_batches` would try to replace a sampler, and there is no position for a checkpoint to keep.
        if name in ("sampler", "set_epoch", "seek", "state_dict", "load_state_dict"):
            raise AttributeError(f"under overfit_batches the loader has no {name}.")
        return super().__getattr__(name)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        self.loader.set_epoch(self._epoch)
        return iter(self.loader)
