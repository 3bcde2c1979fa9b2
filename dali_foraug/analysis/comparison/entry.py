"""`compare`, for Python and for the command."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._support.checks import flag, invalid
from ..._support.environment.device import choose_device
from ..._support.environment.ranks import find_shard
from ...errors import UsageError, require
from ...pack import Pack
from ...pack.reader import as_pack
from ...recipe import Recipe, recipe_or_default
from . import DEFAULT_MODEL
from .arms import checked_sweep

if TYPE_CHECKING:
    import torch

    from .report import Report


def compare(
    pack: Pack | str | os.PathLike[str],
    output: str | os.PathLike[str] = "results",
    *,
    model: str = DEFAULT_MODEL,
    from_scratch: bool = False,
    epochs: int | None = None,
    seeds: int | None = None,
    groups: str | os.PathLike[str] | None = None,
    recipe: Recipe | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    device: "str | torch.device | None" = None,
    decoder: str | None = None,
    shard: tuple[int, int] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **recipe_fields: Any,
) -> "Report | None":
    """Trains a timm model with and without ForAug, and writes the models and the findings into `output`.

    The keywords are the options of `dali-foraug compare`: see docs/compare.md. `sweep` maps one field of the recipe to
    its values. Any other keyword is a field of the recipe, which starts as `recipe`, or else as the default at the
    model's size and normalisation. Returns None while other shards have runs left.
    """
    if unknown := sorted(recipe_fields.keys() - {each.name for each in fields(Recipe)}):
        raise UsageError(f"{unknown[0]} is not a keyword of compare, nor a field of Recipe. See help(compare).")
    for name, path in {"output": output, "groups": groups or ""}.items():
        if not isinstance(path, str | os.PathLike):
            raise invalid(name, path, "a path")
    if not isinstance(model, str):
        raise invalid("model", type(model), f"the name of a timm model, such as {DEFAULT_MODEL!r}")
    pack, folder = as_pack(pack, cache_dir, storage_options), Path(output).expanduser()
    for module in "timm", "scipy", "matplotlib", "safetensors":  # fail now, not after the training
        require(module, "analysis")

    from .groups import group_photos
    from .report import file_names
    from .results import earlier_settings
    from .runner import run_study
    from .study import design_study

    shard, device = find_shard(shard), choose_device(device)
    study = design_study(
        pack,
        device,
        model=model,
        from_scratch=flag("from_scratch", from_scratch),
        epochs=epochs,
        seeds=seeds,
        start=None if recipe is None else recipe_or_default(recipe),
        changes=recipe_fields,
        sweep=None if sweep is None else checked_sweep(sweep),
        batch_size=batch_size,
        learning_rate=lr,
        decoder=decoder,
        earlier=earlier_settings(folder),
    )
    groups = Path(groups).expanduser() if groups else None
    if groups and groups.resolve() in [(folder / name).resolve() for name in file_names(study)]:
        raise UsageError(f"compare writes a file of its own to {groups}. Give your groups file another name.")
    grouped = group_photos(groups, pack, study.photos) if groups else {}
    return run_study(study, grouped, folder, device, shard)
