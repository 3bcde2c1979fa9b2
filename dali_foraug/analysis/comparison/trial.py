"""Trains each arm for a few steps before the real runs, to surface errors early and estimate the run time."""

import hashlib
import time
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from ..._support.messages import first_line
from ..._support.options import option, recipe_field
from ...errors import UsageError
from .arms import Arm
from .study import LEAST_FOR_PLACEMENT, Study
from .training import Training

_STEPS = 5
_BIAS_PASSES, _PLACEMENT_PASSES, _LEAST_COMPOSITES = 7, 11, 160
_FORWARD_SHARE = 1 / 3  # a forward pass's share of a training step's time
_SAMPLED_EPOCHS, _SAMPLED_BATCHES = 8, 32


def seconds_per_run(study: Study, arms: Sequence[Arm], device: torch.device) -> dict[str, float]:
    """Estimates the seconds that one run of each arm takes, keyed by the arm's name."""
    passes = _BIAS_PASSES + _PLACEMENT_PASSES * (study.bias_images >= LEAST_FOR_PLACEMENT)
    scored = sum(len(part.labels) for part in study.photos.scored.values())
    composites = study.bias_images and max(study.bias_images, _LEAST_COMPOSITES)
    forward_batches = (scored + passes * composites) / study.batch_size
    steps = study.steps + _FORWARD_SHARE * forward_batches
    return {arm.name: _time_step(Training(study, arm, 0, device)) * steps for arm in arms}


def refuse_an_unused_sweep(study: Study, device: torch.device) -> None:
    """A sweep of a field that the recipe does not use would end in "no clear difference", and mislead."""
    if study.swept in (None, "per_class"):  # a rare class may be in none of the sampled batches
        return
    epochs = np.unique(np.linspace(0, study.epochs - 1, _SAMPLED_EPOCHS).astype(int)).tolist()
    served: dict[bytes, Arm] = {}
    for arm in study.arms:
        digest = hashlib.sha256()
        with Training(study, arm, 0, device).training_loader() as loader:
            for epoch in epochs:
                loader.set_epoch(epoch)
                for images, labels in islice(loader, _SAMPLED_BATCHES // len(epochs)):
                    digest.update(images.sum((2, 3)).cpu().numpy().tobytes() + labels.cpu().numpy().tobytes())
                    digest.update(images[..., 0].cpu().numpy().tobytes())  # a flip leaves the sums as they are
        if (twin := served.setdefault(digest.digest(), arm)) is not arm:
            raise UsageError(
                f"{twin.title} and {arm.title} give the same samples. Drop one, or change the recipe so that it uses "
                f"{study.swept}."
            )


def _time_step(training: Training) -> float:
    with training.training_loader() as loader:
        images, labels = loader.peek()
    model, times = training.new_model(), []
    try:
        step = training.stepper(model)
        for _ in range(_STEPS):
            start = time.perf_counter()
            step(images, labels).item()  # waits for the GPU
            times.append(time.perf_counter() - start)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"{training.study.model} cannot train on batches of shape {tuple(images.shape)} ({first_line(error)}). "
            f"Give another {recipe_field('image_size')}, a smaller {option('batch_size')} or another {option('model')}."
        ) from error
    return min(times)  # the first steps also set up kernels and memory
