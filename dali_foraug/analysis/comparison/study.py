"""Everything that decides a comparison's results, with the choices that the user left open filled in."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from ..._engine.decoders import choose_decoder
from ..._support.checks import number
from ..._support.options import option
from ...errors import UsageError
from ...pack import Pack
from ...recipe import Recipe
from ..models import blank_model
from . import DEFAULT_SEEDS
from .arms import Arm, Sweep, sweep_arms, with_and_without
from .length import batch_size_for, epochs_for
from .photos import Photos, choose_photos

LEAST_FOR_PLACEMENT = 200  # with fewer objects, the interval of centre bias is as wide as the bias of most models
_FINE_TUNING_RATE, _FROM_SCRATCH_RATE = 2e-4, 2e-3
_CPU_IMAGE_SIZE = 112  # a quarter of the work of 224 pixels
_MOST_SEEDS = 1000


@dataclass(frozen=True, kw_only=True)
class Study:
    """A run is one arm with one seed. Runs of one seed share their initial weights, image order and crops."""

    pack: Pack
    photos: Photos
    arms: list[Arm]
    recipe: Recipe  # the base recipe from which the arms are derived
    swept: str | None
    model: str
    from_scratch: bool
    epochs: int
    seeds: int
    batch_size: int
    learning_rate: float
    decoder: str

    @property
    def steps(self) -> int:
        """The number of training steps in one run."""
        return self.epochs * (len(self.photos.train.labels) // self.batch_size)

    @property
    def bias_images(self) -> int:
        """How many objects to measure biases on. At about 20 passes each, they take about a quarter of a run."""
        return min(self.photos.val.pairs, 2000, max(LEAST_FOR_PLACEMENT, self.steps * self.batch_size // 25))

    def settings(self) -> dict[str, Any]:
        """The settings that all runs in a folder must share, by option. Seeds and swept values may be added."""
        defaults = asdict(Recipe())
        options = {
            "the pack's fingerprint": self.pack.fingerprint,
            "--model": self.model,
            "--from-scratch": self.from_scratch,
            "--epochs": self.epochs,
            "--batch-size": self.batch_size,
            "--lr": self.learning_rate,
            "--decoder": self.decoder,
            "--sweep": self.swept,
        }
        # Defaults are left out, so that finished runs still match after Recipe gains a field.
        changes = {f"--set {name}": value for name, value in asdict(self.recipe).items() if value != defaults[name]}
        return json.loads(json.dumps(options | changes))


def design_study(
    pack: Pack,
    device: torch.device,
    *,
    model: str,
    from_scratch: bool,
    epochs: int | None,
    seeds: int | None,
    start: Recipe | None,
    changes: Mapping[str, Any],
    sweep: Sweep | None,
    batch_size: int | None,
    learning_rate: float | None,
    decoder: str | None,
    earlier: Mapping[str, Any],
) -> Study:
    """`earlier` has the settings of the runs to go on from. They decide the length of training if the user does not."""
    seeds = max(earlier.get("--seeds", 0), DEFAULT_SEEDS) if seeds is None else seeds
    seeds = number(1, _MOST_SEEDS, whole=True)(option("seeds"), seeds)
    if (epochs := earlier.get("--epochs") if epochs is None else epochs) is not None:
        epochs = number(1, 100_000, whole=True)(option("epochs"), epochs)
    if learning_rate is None:
        learning_rate = _FROM_SCRATCH_RATE if from_scratch else _FINE_TUNING_RATE
    learning_rate = number(0, math.inf, above_low=True)(option("lr"), learning_rate)
    if sweep and sweep.field in changes:
        raise UsageError(f"{sweep.field} is both set and swept. Drop one of the two.")

    inputs = _inputs_of(model, device, sweep)
    recipe = replace(start, **changes) if start else Recipe(**{**inputs, **changes})
    arms = sweep_arms(sweep, recipe) if sweep else with_and_without(recipe)
    photos = choose_photos(pack)
    if not sweep and not photos.train.pairs:
        raise UsageError(
            f"{pack.location} has no objects with backgrounds to train on, so nothing would be recombined. "
            f"Run segment on the photos and pack its output, or give {option('sweep')}."
        )
    images = len(photos.train.labels)
    if batch_size is None:
        batch_size = min(earlier.get("--batch-size", batch_size_for(images)), images)
    batch_size = number(2, images, whole=True)(option("batch_size"), batch_size)
    return Study(
        pack=pack,
        photos=photos,
        arms=arms,
        recipe=recipe,
        swept=sweep.field if sweep else None,
        model=model,
        from_scratch=from_scratch,
        epochs=epochs or epochs_for(images // batch_size, from_scratch),
        seeds=seeds,
        batch_size=batch_size,
        learning_rate=learning_rate,
        decoder=choose_decoder(decoder, pack, on_gpu=device.type == "cuda"),
    )


def _inputs_of(model: str, device: torch.device, sweep: Sweep | None) -> dict[str, Any]:
    """The size and normalisation that the model's weights expect."""
    config = blank_model(model).pretrained_cfg
    size = config["input_size"][1:]
    if device.type == "cpu" and not config.get("fixed_input_size") and min(size) > _CPU_IMAGE_SIZE:
        size = _CPU_IMAGE_SIZE
    inputs = {"image_size": size, "mean": config["mean"], "std": config["std"]}
    return {name: value for name, value in inputs.items() if not sweep or name != sweep.field}
