"""Measures a model's background gap, foreground focus, centre bias and size bias."""

import logging
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from ..._support.messages import first_line
from ..._support.options import option
from ...errors import UsageError
from ...pack import Pack
from ...pack.reader import as_pack
from ...recipe import Recipe
from ..display import check_chart_path
from ..ranks import sum_over_ranks
from . import attribution, intervals
from .conditions import Conditions, MaskedBatch
from .examples import SAME_CLASS, plot_examples
from .head import HEADS, class_outputs
from .report import FOCUS_METHODS, BiasReport, summarise

log = logging.getLogger("dali_foraug")

MEASURES = ("background", "focus", "centre", "size")
_EXAMPLES = 6


def measure_bias(
    model: nn.Module,
    pack: Pack | str | os.PathLike[str],
    *,
    split: str = "val",
    subset: Subset | None = None,
    measures: Sequence[str] = MEASURES,
    head: str | None = None,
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
    draws: int = 1,
    seed: int = 0,
    batch_size: int = 32,
    decoder: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    examples: str | os.PathLike[str] | None = None,
) -> BiasReport:
    """Runs `model`, on the device where it is, over the pack's images under each condition. See docs/bias.md.

    `image_size`, `mean` and `std` default to a timm model's `pretrained_cfg`, or else to `Recipe`'s defaults. `subset`
    keeps only these images of the split and their backgrounds, as in the loader. `limit` caps the number of images
    measured. `examples` names a file for a picture of composites and their heat maps. Images without a foreground are
    left out, and the size curve uses `foreground_size="mean"`. Under torch.distributed every rank calls this function,
    measures a share of the images, and gets the whole report.
    """
    _check_choices("measure", measures, MEASURES)
    _check_choices("focus method", focus_methods, tuple(FOCUS_METHODS))
    _check_choices("head", [] if head is None else [head], HEADS)
    counts = {"ig_images": ig_images, "ig_steps": ig_steps, "draws": draws, "batch_size": batch_size}
    for name, count in (counts if limit is None else counts | {"limit": limit}).items():
        if not isinstance(count, Integral) or count < 1:
            raise UsageError(f"{name} is {count!r}. Give a whole number, 1 or more.")
    if examples is not None:
        check_chart_path(examples, "analysis")
    model = _unwrapped(model)
    recipe = _recipe(model, image_size, mean, std)
    factors = sorted({1.0, *map(float, size_factors)}) if "size" in measures else []
    for factor in factors:
        number(0, math.inf, above_low=True)(option("size_factors"), factor)
    pack = as_pack(pack, cache_dir, storage_options)
    selection = Selection(pack, split, subset=subset)
    classes, rows, kept = pack.classes, selection.split, np.sort(selection.rows_of(np.arange(len(selection))))
    image_ids = _recombinable(rows.index, kept)
    if not len(image_ids):
        where = f"{'the' if subset is None else 'the subset of the'} {split} split of {pack.location}"
        raise UsageError(f"{where} has no foregrounds. Segment its photos, or name another split.")
    weight = next((t for t in chain(model.parameters(), model.buffers()) if t.is_floating_point()), torch.empty(0))
    conditions = Conditions(
        pack=pack.path,
        split=split,
        recipe=recipe,
        image_ids=image_ids,
        draws=draws,
        seed=seed,
        batch_size=batch_size,
        decoder=decoder,
        device=weight.device,
        dtype=weight.dtype,
    )
    if limit is not None and limit < len(image_ids):
        image_ids = image_ids[_spread_over_classes(rows.index["label"][image_ids], limit, seed)]
        conditions = conditions.first(image_ids, kept)
    elif subset is not None:
        conditions = conditions.first(image_ids, kept)
    labels, photos = rows.index["label"][image_ids], kept[rows.index["original"]["size"][kept] > 0]
    grounds = kept[rows.index["background"]["size"][kept] > 0]
    has_others = len(np.unique(rows.index["label"][grounds])) > 1
    untouched = replace(conditions, recipe=replace(recipe, original_prob=1.0), draws=1)

    with _evaluating(model):
        probe = torch.randn(1, 3, *recipe.output_size, generator=torch.Generator().manual_seed(0))
        probe = probe.to(weight)
        outputs = class_outputs(classes, _count_outputs(model, probe), head, category).to(weight.device)
        methods = [method for method in FOCUS_METHODS if method in focus_methods]
        cam_methods = [method for method in methods if method != "integrated-gradients"]
        needs_layer = cam_methods and ("focus" in measures or examples is not None)
        cam_layer = attribution.choose_layer(model, probe, layer) if needs_layer else None
        scorer = _Scorer(model, outputs, cam_layer, ig_steps, batch_size)

        if examples is not None and not (dist.is_initialized() and dist.get_rank()):
            shown = _spread_over_classes(labels, min(_EXAMPLES, len(labels)), seed)
            batches = {}
            if np.isin(image_ids[shown], photos).all():
                batches["untouched photo"] = untouched.first(image_ids[shown], photos).samples(np.arange(len(shown)))
            batches[SAME_CLASS] = conditions.samples(shown)
            batches["any background"] = conditions.samples(shown, background="all")
            maps = scorer.maps(batches[SAME_CLASS], methods)
            plot_examples(examples, model, outputs, classes, recipe, batches, maps)

        def accuracy(title: str, **changes: Any) -> np.ndarray:
            return conditions.scores(title, scorer.hits, **changes)[0]

        same_class = accuracy("same-class backgrounds")
        scorer.check_above_chance(same_class, is_error=head is None)
        originals = np.empty(0)
        if len(with_photo := np.intersect1d(image_ids, photos)):
            originals = untouched.first(with_photo, photos).scores("untouched photos", scorer.hits)[0]
        focus = scorer.focus(conditions, cam_methods) if "focus" in measures and cam_methods else {}
        if "focus" in measures and "integrated-gradients" in methods:
            spread = np.linspace(0, len(image_ids) - 1, min(ig_images, len(image_ids))).round().astype(int)
            focus |= scorer.focus(replace(conditions, image_ids=conditions.image_ids[spread]), ["integrated-gradients"])
        report = summarise(
            same_class,
            accuracy("any background", background="all") if "background" in measures else None,
            [accuracy(f"cell {cell + 1} of 9", cell=cell) for cell in range(9) if "centre" in measures],
            {f: accuracy(f"size {f:g}", foreground_size="mean", size_factor=f) for f in factors},
            focus,
            originals,
            {classes[label]: np.flatnonzero(labels == label) for label in np.unique(labels)},
            accuracy("other classes", background="other-classes") if "background" in measures and has_others else None,
        )
        if "background" in measures and len(own := np.intersect1d(image_ids, grounds)):
            alone = replace(conditions.first(own, grounds), draws=1)
            hits = alone.scores("backgrounds alone", scorer.hits, background="own", size_factor=0)[0]
            chance = float(np.bincount(rows.index["label"][own]).max() / len(own))
            report = replace(report, background_only=intervals.mean(hits), background_chance=chance)
    return replace(report, image_size=recipe.output_size, mean=recipe.mean, std=recipe.std)


class _Scorer:
    """Scores a batch, given which of the model's outputs count as each class."""

    def __init__(
        self, model: nn.Module, outputs: torch.Tensor, cam_layer: nn.Module | None, ig_steps: int, batch_size: int
    ) -> None:
        self.model, self.outputs = model, outputs
        self.cam_layer, self.ig_steps, self.batch_size = cam_layer, ig_steps, batch_size
        self.answers = torch.zeros(outputs.shape[1], dtype=torch.float64, device=outputs.device)
        self.labels = torch.zeros(len(outputs), dtype=torch.float64, device=outputs.device)

    @torch.no_grad()
    def hits(self, batch: MaskedBatch) -> torch.Tensor:
        answers = self.model(batch.images).argmax(1)
        self.answers += answers.bincount(minlength=len(self.answers))
        self.labels += batch.labels.bincount(minlength=len(self.labels))
        return self.outputs[batch.labels, answers]

    def maps(self, batch: MaskedBatch, methods: Sequence[str]) -> dict[str, torch.Tensor]:
        targets, found = self.outputs[batch.labels], {}
        if self.cam_layer is not None and set(methods) - {"integrated-gradients"}:
            found = attribution.class_activation_maps(self.model, self.cam_layer, batch.images, targets)
        if "integrated-gradients" in methods:
            found["integrated-gradients"] = attribution.integrated_gradients(
                self.model, batch.images, targets, self.ig_steps, self.batch_size
            )
        return {method: found[method] for method in methods}

    def focus(self, conditions: Conditions, methods: Sequence[str]) -> dict[str, np.ndarray]:
        def score(batch: MaskedBatch) -> torch.Tensor:
            heats = self.maps(batch, methods).values()
            return torch.stack([attribution.foreground_focus(heat, batch.masks) for heat in heats], 1)

        return dict(zip(methods, conditions.scores(FOCUS_METHODS[methods[0]], score, len(methods)), strict=True))

    def check_above_chance(self, hits: np.ndarray, is_error: bool) -> None:
        """Detects a head of the right size but for other classes: shuffled predictions would score as well."""
        labels, answers = sum_over_ranks(self.labels), sum_over_ranks(self.answers)
        rows, columns = self.outputs.cpu().nonzero().T
        chance = float((labels[rows] * answers[columns]).sum() / labels.sum() ** 2)
        margin = min(3 * math.sqrt(chance * (1 - chance) / len(hits)), (1 - chance) / 3)
        if hits.mean() == 1 or hits.mean() > chance + margin:
            return
        problem = f"the model is right on {hits.mean():.1%} of the images, and chance gives {chance:.1%}"
        if is_error:
            raise UsageError(
                f"{problem}. Check that its outputs are the pack's classes, and its input size and normalisation. "
                "To measure it regardless, give --head pack or --head imagenet."
            )
        log.warning("%s, so its biases say little.", problem)


def _check_choices(kind: str, given: Sequence[str], choices: Sequence[str]) -> None:
    if isinstance(given, str):
        raise UsageError(f"the {kind}s are one string. Give a list, such as [{given!r}].")
    if unknown := [choice for choice in given if choice not in choices]:
        raise UsageError(f"there is no {kind} {unknown[0]!r}. Choose from {', '.join(choices)}.")


def _unwrapped(model: nn.Module) -> nn.Module:
    """Unwraps DDP, which would wait for the other ranks at each pass, and torch.compile, which would skip hooks."""
    inner = (
        model.module if isinstance(model, nn.parallel.DistributedDataParallel) else getattr(model, "_orig_mod", None)
    )
    return model if inner is None else _unwrapped(inner)


def _recipe(
    model: nn.Module, size: int | tuple[int, int] | None, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Recipe:
    config, defaults = getattr(model, "pretrained_cfg", {}), Recipe.evaluation()
    sized = Recipe(image_size=config.get("input_size", defaults.output_size)[-2:] if size is None else size)
    return Recipe.evaluation(
        original_prob=0.0,
        order="crop-paste",
        background="same-class",
        image_size=sized.image_size,
        # The blur's sigma is in output pixels here, so it must shrink with the image or it would erase small objects.
        feather=defaults.feather * min(sized.output_size) / min(defaults.output_size),
        mean=tuple(config.get("mean", defaults.mean) if mean is None else mean),
        std=tuple(config.get("std", defaults.std) if std is None else std),
    )


def _recombinable(index: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Drops objects whose class has no background: they would be served as originals, which hides the biases."""
    objects, backgrounds = (kept[index[part]["size"][kept] > 0] for part in ("foreground", "background"))
    is_pasted = np.isin(index["label"][objects], index["label"][backgrounds]) | (
        index["original"]["size"][objects] == 0
    )
    if is_pasted.all() or not is_pasted.any():  # if none can be pasted, the loader reports what is missing
        return objects
    log.warning("leaving out %d object(s), whose class has no background.", np.count_nonzero(~is_pasted))
    return objects[is_pasted]


def _spread_over_classes(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns the sorted positions of a random sample that is stratified by class."""
    generator = np.random.default_rng(seed % 2**64)
    by_class = np.lexsort((generator.random(len(labels)), labels))
    return np.sort(by_class[(generator.integers(len(labels)) + np.arange(count) * len(labels)) // count])


def _count_outputs(model: nn.Module, probe: torch.Tensor) -> int:
    try:
        with torch.no_grad():
            logits = model(probe)
    except (AssertionError, RuntimeError) as error:
        raise UsageError(
            f"the model fails on input of shape {tuple(probe.shape)}: {first_line(error)}. Give its image size."
        ) from error
    if not isinstance(logits, torch.Tensor) or logits.ndim != 2:
        raise UsageError("the model does not return an N×classes tensor. Wrap it in a module that returns its logits.")
    return logits.shape[1]


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.inference_mode(False):  # attribution needs gradients, even inside a validation hook
            yield
    finally:
        for module, training in modes.items():
            module.training = training
