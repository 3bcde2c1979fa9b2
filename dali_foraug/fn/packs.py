"""Reads a pack inside a DALI graph."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from .._engine.dali import dali
from .._engine.feed import Feed, Step
from .._engine.feed.feed import checked_sharding, is_for_training
from .._engine.feed.memory import check_output_memory
from .._engine.feed.outputs import OUTPUTS, PLANNED, are_outputs, check_outputs_fit
from .._engine.feed.ranks import Share
from .._engine.plan.selection import Classes, Selection, Subset, Weights
from .._engine.plan.sharing import CHOOSING_FIELDS, PASTING_FIELDS
from .._support.checks import count_from_zero, flag, invalid, one_of
from ..errors import UsageError
from ..pack.joined import OnePack, Packs, open_packs
from ..recipe import Recipe, recipe_or_default
from .hosting import hosting_pipeline, refuse_mixing, refuse_what_augment_does, unconverted
from .reader_graph import Column, ReaderGraph
from .source import Source
from .unpasted import PairPlanner, render_unpasted


@unconverted
def reader(
    pack: Packs,
    *,
    split: str = "train",
    training: bool | None = None,
    recipe: Recipe | None = None,
    backgrounds: OnePack | None = None,
    classes: Classes | None = None,
    subset: Subset | None = None,
    weights: Weights | None = None,
    targets: Any = None,
    epochs: int | None = None,
    start_epoch: int = 0,
    seed: int = 0,
    shard_id: int | None = None,
    num_shards: int | None = None,
    drop_last: bool | None = None,
    epoch_size: int | None = None,
    outputs: Sequence[str] = ("images", "labels"),
    device: str = "cpu",
    decoder: str = "dali",
    decoder_options: Mapping[str, Any] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    name: str = "Reader",
) -> tuple[Any, ...]:
    """ForAugLoader's samples before their colour operations. The keywords mean the same as in ForAugLoader.

    `shard_id` and `num_shards` are its `rank` and `world_size`, and are found in the same way.

    Returns a node for each of `outputs`. On `device` are the uint8 HWC images, recombined, cropped and flipped, and
    their HW masks and float32 boxes. The others are on the CPU: int64 of shape [1], or a row of `targets`.
    """
    options = {key: value for key, value in locals().items() if key not in ("pack", "outputs")}
    if not are_outputs(outputs):
        raise invalid("outputs", outputs, f"a tuple of names from {OUTPUTS}")
    check_outputs_fit(outputs, backgrounds=backgrounds, targets=targets)
    planned = [each for each in PLANNED[1:] if each in outputs]
    graph = _read("reader", pack, [(dali.types.INT64, attrgetter(each)) for each in planned], **options)
    layouts = {"images": "HWC", "masks": "HW", "boxes": ""}
    made = list(layouts)[: 3 if "boxes" in outputs else 2 if "masks" in outputs else 1]
    render = partial(graph.render, with_masks="masks" in made, with_boxes="boxes" in made)
    rendered = graph.kernels(render, [layouts[each] for each in made])
    nodes = dict(zip(["labels", *planned, *made], [*graph.values, *rendered], strict=True))
    return tuple(nodes[each] for each in outputs)


@unconverted
def pairs(pack: Packs, **options: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The objects and backgrounds that `reader` would paste, whole. Takes `reader`'s keywords, except `outputs`.

    Returns the RGBA objects and RGB backgrounds on `device`, then the ratios of both and the labels on the CPU. If the
    schedule picks an original, the original is the background, and the object is one transparent pixel of ratio 0.
    """
    defaults = dict(reader.__kwdefaults__ or {})
    del defaults["outputs"]
    if unknown := sorted(options.keys() - defaults.keys()):
        raise TypeError(f"pairs() got an unexpected keyword argument {unknown[0]!r}")
    columns: list[Column] = [(dali.types.FLOAT, partial(_ratios, part)) for part in (1, 0)]
    graph = _read("pairs", pack, columns, **defaults | options)
    colours, alpha, backgrounds = graph.kernels(partial(render_unpasted, graph), ["HWC", "HW", "HWC"])
    labels, foreground_ratios, background_ratios = graph.values
    objects = dali.fn.cat(colours, dali.fn.expand_dims(alpha, axes=2, new_axis_names="C"), axis=2)
    return objects, backgrounds, foreground_ratios, background_ratios, labels


def _ratios(part: int, step: Step) -> Any:
    return np.where(step.is_original, np.float32(0), step.ratios[:, part])


def _read(
    operator: str,
    pack: Packs,
    columns: Sequence[Column],
    *,
    split: str,
    training: bool | None,
    recipe: Recipe | None,
    start_epoch: int,
    shard_id: int | None,
    num_shards: int | None,
    device: str,
    name: str,
    **options: Any,  # passed to Feed unchanged
) -> ReaderGraph:
    pipeline, device = hosting_pipeline(operator), one_of("cpu", "gpu")("device", device)
    if not isinstance(name, str) or not name:
        raise invalid("name", name, "a name for the iterator's reader_name, such as 'Reader'")
    training = flag("training", training, default=is_for_training(split))
    recipe = recipe_or_default(recipe, training)
    # A single-number color_jitter is dropped without an error, because the default recipe has one.
    if isinstance(recipe.color_jitter, tuple) or recipe.color_jitter_prob not in (0, 1):
        raise UsageError(
            f"fn.{operator} does not apply color_jitter's four numbers or color_jitter_prob. Leave that to fn.augment."
        )
    recipe = replace(recipe, three_augment=False, color_jitter=0.0)
    refuse_mixing(operator, recipe)
    refuse_what_augment_does(operator, recipe)
    if is_unpasted := operator == "pairs":
        _refuse_cropping(recipe, training)
        recipe = recipe if training else replace(recipe, crop="center", flip=0.0)  # unused, but Feed would refuse them
        options["planner_type"] = PairPlanner
    share = _checked_share(shard_id, num_shards)
    options |= {"rank": share.rank, "world_size": share.size}
    options["on_gpu"] = device == "gpu"
    feed = Feed(pack, split, recipe, batch_size=pipeline.max_batch_size, training=training, **options)
    if not is_unpasted and (device == "cpu" or pipeline.device_id is not None):
        check_output_memory(feed.views, feed.sharding, pipeline.device_id if device == "gpu" else None)
    source = Source(
        feed,
        pipeline,
        share=share,
        parts=2 if is_unpasted or feed.planner.recombines else 1,
        name=name,
        start_epoch=count_from_zero("start_epoch", start_epoch),
        given_drop_last=options["drop_last"] is not None,
        pinned=(feed.decoder, device) == ("builtin", "gpu"),
    )
    return ReaderGraph(
        source,
        pipeline,
        columns,
        parts=source.checkpoint.parts,
        device=device,
        decoder_options=options["decoder_options"],
    )


def _checked_share(shard_id: int | None, num_shards: int | None) -> Share:
    share = Share(shard_id, num_shards, ("shard_id", "num_shards"))
    share.check()
    return share


def _refuse_cropping(recipe: Recipe, training: bool) -> None:
    """Refuses changed recipe fields that neither `pairs` nor `recombine` applies. One recipe may serve both."""
    usual = [
        replace(each, three_augment=False, color_jitter=0.0) for each in (Recipe(), recipe_or_default(None, training))
    ]
    others = (
        each.name
        for each in fields(Recipe)
        if each.name not in (*CHOOSING_FIELDS, *PASTING_FIELDS, "repeats", "per_class")
    )
    changed = [name for name in others if all(getattr(recipe, name) != getattr(each, name) for each in usual)]
    if any("crop_scale" in changes for changes in recipe.per_class.values()):
        changed.append("crop_scale in per_class")
    if changed:
        raise UsageError(
            f"fn.pairs gives whole images, and does not apply the recipe's {' or '.join(changed)}. "
            "Leave that to your graph."
        )


def steps_per_epoch(
    pack: Packs,
    *,
    batch_size: int,
    split: str = "train",
    num_shards: int | None = None,
    training: bool | None = None,
    classes: Classes | None = None,
    subset: Subset | None = None,
    drop_last: bool | None = None,
    epoch_size: int | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """How many of `reader`'s batches make an epoch. It is the same for every shard."""
    sharding_of = checked_sharding(
        batch_size=batch_size,
        rank=0,
        world_size=_checked_share(0, num_shards).size,
        training=flag("training", training, default=is_for_training(split)),
        drop_last=drop_last,
        epoch_size=epoch_size,
    )
    pack = open_packs(pack, None, cache_dir, storage_options)
    return sharding_of(len(Selection(pack, split, classes=classes, subset=subset, weights=None))).steps_per_epoch
