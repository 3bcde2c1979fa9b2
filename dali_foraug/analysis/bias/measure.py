"""Measures how a model depends on the background, and on the object's position and size."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from ..._engine.plan.selection import Selection, Subset
from ..._support.checks import number
from ..._support.messages import first_few
from ..._support.options import option
from ...errors import UsageError
from ...pack import Pack
from ...pack.reader import as_pack
from ..display import check_chart_path
from . import attribution, intervals
from .conditions import Conditions
from .examples import SAME_CLASS, plot_examples
from .head import HEADS, class_outputs
from .report import FOCUS_METHODS, BiasReport, summarise
from .scorer import Scorer
from .serving import count_outputs, evaluating, recipe_for, unwrapped

log = logging.getLogger("dali_foraug")

MEASURES = ("background", "focus", "centre", "size")
_EXAMPLES = 6
_ALONE: dict[str, Any] = {"background": "own", "size_factor": 0}
_ENOUGH_COMPOSITES, _MOST_DRAWS = 200, 8  # more draws of the same few objects barely narrow an interval


def measure_bias(
    model: nn.Module,
    pack: Pack | str | os.PathLike[str],
    *,
    split: str = "val",
    subset: Subset | None = None,
    measures: Sequence[str] = MEASURES,
    head: str | None = None,
    label_names: Sequence[str] | None = None,
    category: str | None = None,
    image_size: int | tuple[int, int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    size_factors: Sequence[float] = (0.1, 0.25, 0.5, 2, 3),
    focus_methods: Sequence[str] = tuple(FOCUS_METHODS),
    layer: str | None = None,
    ig_images: int = 1000,
    ig_steps: int = 32,
    limit: int | None = None,
    draws: int | None = 1,
    seed: int = 0,
    batch_size: int = 32,
    decoder: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    examples: str | os.PathLike[str] | None = None,
) -> BiasReport:
    """Runs `model`, on the device where it is, over the pack's images under each condition. See docs/bias.md.

    `label_names` gives the class of each output, by default from a timm model's `pretrained_cfg`. `image_size`,
    `mean` and `std` default to that config's, or else to `Recipe`'s. A default with two readings is refused. `subset`
    keeps only these images of the split and their backgrounds, as in the loader. `limit` caps the number of images
    measured, and `draws=None` gives more draws to fewer images. `examples` names a file for a picture of composites and
    their heat maps. Images without a foreground are left out, and the size curve uses `foreground_size="mean"`. Under
    torch.distributed every rank calls this function, measures a share of the images, and gets the whole report.
    """
    _check_choices("measures", measures, MEASURES)
    _check_choices("focus_methods", focus_methods, tuple(FOCUS_METHODS))
    _check_choices("head", [] if head is None else [head], HEADS)
    counts = {"ig_images": ig_images, "ig_steps": ig_steps, "batch_size": batch_size}
    counts |= {name: count for name, count in {"draws": draws, "limit": limit}.items() if count is not None}
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 1:
            raise UsageError(f"{option(name)} is {count!r}. Give a whole number, 1 or more.")
    if head is not None and label_names is not None:
        raise UsageError(f"{option('head')} and {option('label_names')} both say what the outputs are. Give one.")
    if examples is not None:
        check_chart_path(examples, "analysis")
    model = unwrapped(model)
    config = getattr(model, "pretrained_cfg", {})
    own_names = config.get("label_names") if head is None and label_names is None else None
    recipe = recipe_for(config, bool(own_names), image_size=image_size, mean=mean, std=std)
    factors = sorted({1.0, *map(float, size_factors)}) if "size" in measures else []
    for factor in factors:
        number(0, math.inf, above_low=True)(option("size_factors"), factor)
    pack = as_pack(pack, cache_dir, storage_options)
    selection = Selection(pack, split, subset=subset)
    classes, rows, kept = pack.classes, selection.split, np.sort(selection.rows_of(np.arange(len(selection))))
    kept = np.setdiff1d(kept, _unpasted(rows.index, kept))
    image_ids = kept[rows.index["foreground"]["size"][kept] > 0]
    if not len(image_ids):
        where = f"{'the' if subset is None else 'the subset of the'} {split} split of {pack.location}"
        raise UsageError(f"{where} has no foregrounds. Segment its photos, or name another split.")
    weight = next((t for t in chain(model.parameters(), model.buffers()) if t.is_floating_point()), torch.empty(0))
    conditions = Conditions(
        pack=pack.path,
        split=split,
        recipe=recipe,
        image_ids=image_ids,
        draws=draws or int(np.clip(_ENOUGH_COMPOSITES // min(len(image_ids), limit or math.inf), 1, _MOST_DRAWS)),
        seed=seed,
        batch_size=batch_size,
        decoder=decoder,
        device=weight.device,
        dtype=weight.dtype,
    )
    if limit is not None and limit < len(image_ids):
        image_ids = image_ids[_spread_over_classes(rows.index["label"][image_ids], limit, seed)]
        conditions = conditions.first(image_ids, kept)
    elif subset is not None or len(kept) < len(selection):
        conditions = conditions.first(image_ids, kept)
    labels, photos = rows.index["label"][image_ids], kept[rows.index["original"]["size"][kept] > 0]
    grounds = kept[rows.index["background"]["size"][kept] > 0]
    has_others = len(np.unique(rows.index["label"][grounds])) > 1
    untouched = replace(conditions, recipe=replace(recipe, original_prob=1.0), draws=1)

    with evaluating(model):
        probe = torch.randn(1, 3, *recipe.output_size, generator=torch.Generator().manual_seed(0))
        probe = probe.to(weight)
        outputs = class_outputs(classes, count_outputs(model, probe), head, category, own_names or label_names)
        if unknown := [classes[label] for label in np.unique(labels) if not outputs[label].any()]:
            raise UsageError(
                f"the model has no output for {first_few(unknown)}. Train it on this pack, or measure it on a pack of "
                f"its own classes. If the classes were only renamed, give the new names as {option('label_names')}."
            )
        outputs = outputs.to(weight.device)
        methods = [method for method in FOCUS_METHODS if method in focus_methods]
        cam_methods = [method for method in methods if method != "integrated-gradients"]
        needs_layer = cam_methods and ("focus" in measures or examples is not None)
        cam_layer = attribution.choose_layer(model, probe, layer) if needs_layer else None
        scorer = Scorer(model, outputs, cam_layer, ig_steps, batch_size)

        if examples is not None and not (dist.is_initialized() and dist.get_rank()):
            shown = _spread_over_classes(labels, min(_EXAMPLES, len(labels)), seed)
            batches = {}
            if np.isin(image_ids[shown], photos).all():
                batches["untouched photo"] = untouched.first(image_ids[shown], photos).samples(np.arange(len(shown)))
            batches[SAME_CLASS] = conditions.samples(shown)
            if has_others:
                batches["other classes"] = conditions.samples(shown, background="other-classes")
            if np.isin(image_ids[shown], grounds).all():
                batches["background alone"] = conditions.first(image_ids[shown], grounds).samples(
                    np.arange(len(shown)), **_ALONE
                )
            maps = scorer.maps(batches[SAME_CLASS], methods)
            plot_examples(examples, model, outputs, classes, recipe, batches, maps)

        def accuracy(title: str, **changes: Any) -> np.ndarray:
            return conditions.scores(title, scorer.hits, **changes)[0]

        def elsewhere(title: str, background: str) -> intervals.Trials | None:
            return conditions.trials(title, scorer.hits, background=background) if "background" in measures else None

        same_class = conditions.trials("same-class backgrounds", scorer.hits)
        originals = np.empty(0)
        if len(with_photo := np.intersect1d(image_ids, photos)):
            originals = untouched.first(with_photo, photos).scores("untouched photos", scorer.hits)[0]
        focus = scorer.focus(conditions, cam_methods) if "focus" in measures and cam_methods else {}
        if "focus" in measures and "integrated-gradients" in methods:
            spread = np.linspace(0, len(image_ids) - 1, min(ig_images, len(image_ids))).round().astype(int)
            few = replace(conditions, image_ids=conditions.image_ids[spread], draws=draws or 1)  # by far the slowest
            focus |= scorer.focus(few, ["integrated-gradients"])
        report = summarise(
            same_class,
            elsewhere("any background", "all"),
            [accuracy(f"cell {cell + 1} of 9", cell=cell) for cell in range(9) if "centre" in measures],
            {f: accuracy(f"size {f:g}", foreground_size="mean", size_factor=f) for f in factors},
            focus,
            originals,
            {classes[label]: np.flatnonzero(labels == label) for label in np.unique(labels)},
            elsewhere("other classes", "other-classes") if has_others else None,
        )
        if "background" in measures and len(own := np.intersect1d(image_ids, grounds)):
            alone = replace(conditions.first(own, grounds), draws=1)
            hits = alone.scores("backgrounds alone", scorer.hits, **_ALONE)[0]
            chance = float(np.bincount(rows.index["label"][own]).max() / len(own))
            report = replace(report, background_only=intervals.mean(hits), background_chance=chance)
    return replace(report, image_size=recipe.output_size, mean=recipe.mean, std=recipe.std)


def _check_choices(name: str, given: Sequence[str], choices: Sequence[str]) -> None:
    if isinstance(given, str):
        raise UsageError(f"{option(name)} is one string. Give a list, such as [{given!r}].")
    if unknown := [choice for choice in given if choice not in choices]:
        raise UsageError(f"{option(name)} has no choice {unknown[0]!r}. Choose from {', '.join(choices)}.")


def _unpasted(index: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The objects whose class has no background: they would be served as originals, which hides the biases."""
    objects, backgrounds = (kept[index[part]["size"][kept] > 0] for part in ("foreground", "background"))
    is_pasted = np.isin(index["label"][objects], index["label"][backgrounds]) | (
        index["original"]["size"][objects] == 0
    )
    if is_pasted.all() or not is_pasted.any():  # if none can be pasted, the loader reports what is missing
        return objects[:0]
    log.warning("leaving out %d object(s), whose class has no background.", np.count_nonzero(~is_pasted))
    return objects[~is_pasted]


def _spread_over_classes(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns the sorted positions of a random sample that is stratified by class."""
    generator = np.random.default_rng(seed % 2**64)
    by_class = np.lexsort((generator.random(len(labels)), labels))
    return np.sort(by_class[(generator.integers(len(labels)) + np.arange(count) * len(labels)) // count])
