"""Everything that decides a comparison's results, with the choices that the user left open filled in."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch

from ..._engine.decoders import choose_decoder
from ..._support.checks import number
from ...errors import UsageError
from ...pack import Pack
from ...recipe import Recipe
from ..models import blank_model
from .arms import Arm, Sweep, sweep_arms, with_and_without
from .photos import Photos, choose_photos

_BATCH_SIZE = 32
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
        """How many images to measure biases on. At about 15 passes each, they take about a quarter of a run."""
        return min(self.photos.val.pairs, 2000, max(100, self.steps * self.batch_size // 20))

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
    epochs: int,
    seeds: int,
    changes: Mapping[str, Any],
    sweep: Sweep | None,
    batch_size: int | None,
    learning_rate: float | None,
    decoder: str | None,
) -> Study:
    number(1, 100_000, whole=True)("--epochs", epochs)
    if not 2 <= seeds <= _MOST_SEEDS:
        raise UsageError(f"--seeds is {seeds}. An interval needs two or more: give 2 to {_MOST_SEEDS:,}.")
    if learning_rate is None:
        learning_rate = _FROM_SCRATCH_RATE if from_scratch else _FINE_TUNING_RATE
    number(0, math.inf, above_low=True)("--lr", learning_rate)
    if sweep and sweep.field in changes:
        raise UsageError(f"--set and --sweep both give {sweep.field}. Drop it from one of them.")

    recipe = Recipe(**{**_inputs_of(model, device, sweep), **changes})
    arms = sweep_arms(sweep, recipe) if sweep else with_and_without(recipe)
    photos = choose_photos(pack)
    if not sweep and not photos.train.pairs:
        raise UsageError(
            f"{pack.location} has no objects with backgrounds to train on, so nothing would be recombined. "
            "Run segment on the photos and pack its output, or give --sweep."
        )
    images = len(photos.train.labels)
    batch_size = min(_BATCH_SIZE, images) if batch_size is None else batch_size
    return Study(
        pack=pack,
        photos=photos,
        arms=arms,
        recipe=recipe,
        swept=sweep.field if sweep else None,
        model=model,
        from_scratch=from_scratch,
        epochs=epochs,
        seeds=seeds,
        batch_size=number(2, images, whole=True)("--batch-size", batch_size),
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
