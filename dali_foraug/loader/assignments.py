"""Warns of assignments that would change what a DataLoader serves, and change nothing here."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

from ..recipe import Recipe


def _each(names: str, remedy: str) -> dict[str, str]:
    return {name: remedy.format(name) for name in names.split()}


_CHOOSE = "Choose its images with classes=, subset= or weights=."
_REBUILD = "Build a new loader with {}=."
# These are as likely to be tried on the dataset or the sampler as on the loader.
_ANYWHERE = {
    **{each.name: f"Call set_recipe with a Recipe({each.name}=...)." for each in fields(Recipe)},
    **_each(
        "pack backgrounds split training classes subset weights seed outputs views_share cache_dir storage_options",
        _REBUILD,
    ),
    **_each(
        "epochs batch_size drop_last epoch_size device rank world_size dtype channels_last num_threads prefetch "
        "decoder decoder_options",
        "Build a new loader with {}=, and load this one's state_dict() into it with strict=False.",
    ),
    **_each("recipe views", "Call set_recipe."),
    **_each("transform transforms", "Build a new loader with recipe= or transform=, which is given whole batches."),
    **_each("dataset indices", _CHOOSE),
    "shuffle": _REBUILD.format("training"),
    "generator": _REBUILD.format("seed"),
}
_ON_A_STAND_IN = _ANYWHERE | {
    "epoch": "Call set_epoch.",  # DistributedSampler and the authors' ForNet class keep their epoch there
    "mixup_enabled": "Set it on the loader.",
}
LOADER_REMEDIES = {
    **_ANYWHERE,
    **_each("sampler batch_sampler", _CHOOSE),
    "collate_fn": "Choose a batch's form with outputs=, and its mixing with the recipe.",
    "targets": _REBUILD.format("targets"),
    "num_workers": _REBUILD.format("num_threads"),
    "prefetch_factor": _REBUILD.format("prefetch"),
    **_each("worker_init_fn persistent_workers", "It has no worker processes."),
    "pin_memory": "Its batches are already on its device.",
}
# The loader's own attributes. They are listed, since a subclass's may have any other name above.
LOADER_FIXED = (
    *("batch_sampler", "batch_size", "dataset", "decoder", "device", "drop_last", "epoch_size", "num_threads"),
    *("outputs", "rank", "recipe", "sampler", "seed", "training", "world_size"),
)
DATASET_REMEDIES = {
    **_ON_A_STAND_IN,
    **_each("target_transform class_to_idx labels", "Choose its labels with classes= or targets=."),
    **_each("samples imgs data keys", "Choose its images with subset=."),
}
SAMPLER_REMEDIES = {
    **_ON_A_STAND_IN,
    **_each("num_samples total_size", _REBUILD.format("epoch_size")),
    **_each("start_index start_iter", "Call the loader's seek or load_state_dict."),
    **_each("data_source replacement", _CHOOSE),
    "num_replicas": _REBUILD.format("world_size"),
}
_UNSET = object()


class WarnsOnAssignment:
    """Assigning a name in `_remedies` warns. Any other is taken for a note of the trainer's own.

    A name in `_fixed` keeps its value. The rest are stored even if they warn, since the program may read them back.
    """

    _remedies: Mapping[str, str] = {}  # both are set on the instance, once it is built
    _fixed: Collection[str] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        self._assign(name, value)

    def _assign(self, name: str, value: Any) -> None:
        """Call it straight from a `__setattr__`, so that the warning points at the user's line."""
        if remedy := self._remedy_for(name, value):
            warnings.warn(f"ForAugLoader ignores an assignment to {name}. {remedy}", stacklevel=3)
        if name not in self._fixed:
            super().__setattr__(name, value)

    def _remedy_for(self, name: str, value: Any) -> str | None:
        if name not in self._remedies:
            return None
        old = getattr(self, name, _UNSET)
        is_same = value is old or (isinstance(value, int) and isinstance(old, int) and value == old)
        return None if is_same else self._remedies[name]
