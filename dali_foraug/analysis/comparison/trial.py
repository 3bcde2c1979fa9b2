"""Trains each arm for a few steps before the real runs, to surface errors early and estimate the run time."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from ..._support.messages import first_line
from ...errors import UsageError
from .arms import Arm
from .study import Study
from .training import Training

log = logging.getLogger("dali_foraug")

_STEPS = 5
_BIAS_PASSES = 16
_FORWARD_SHARE = 1 / 3  # a forward pass's share of a training step's time


def seconds_per_run(study: Study, arms: Sequence[Arm], device: torch.device) -> dict[str, float]:
    """Estimates the seconds that one run of each arm takes, keyed by the arm's name."""
    forward_batches = (len(study.photos.val.labels) + _BIAS_PASSES * study.bias_images) / study.batch_size
    seconds = {}
    served: dict[bytes, Arm] = {}
    for arm in arms:
        training = Training(study, arm, 0, device)
        with training.training_loader() as loader:
            loader.set_epoch((study.epochs - 1) // 2)  # mid-run, since different schedules are equal at epoch 0
            images, labels = loader.peek()
        digest = hashlib.sha256(images.cpu().numpy().tobytes() + labels.cpu().numpy().tobytes()).digest()
        if (twin := served.setdefault(digest, arm)) is not arm:
            log.warning(
                "A trial batch is the same for %s and %s. Does the recipe use that field?", twin.title, arm.title
            )
        seconds[arm.name] = _time_step(training, images, labels) * (study.steps + _FORWARD_SHARE * forward_batches)
    return seconds


def _time_step(training: Training, images: torch.Tensor, labels: torch.Tensor) -> float:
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
            "Give another --set image_size, a smaller --batch-size or another --model."
        ) from error
    with _no_warnings():  # an untrained model is at chance
        training.biases_of(model, min(training.study.bias_images, 2))
    return min(times)  # the first steps also set up kernels and memory


@contextmanager
def _no_warnings() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
