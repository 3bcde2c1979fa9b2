"""One run: trains a model on an arm's recipe, and measures it."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ..._support.environment.device import has_bfloat16
from ..._support.options import option
from ...errors import UsageError
from ...loader import ForAugLoader
from ...recipe import Recipe
from ..bias.attribution import choose_layer
from ..bias.intervals import Estimate
from ..bias.measure import measure_bias
from ..models import blank_model, create_model
from .arms import Arm
from .photos import Part
from .results import Result
from .study import LEAST_FOR_PLACEMENT, Study

_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.1
_NEW_HEAD_SPEED_UP = 10  # a new head starts from random weights, and would lag in a short fine-tuning
_SMALL_SIZE = 0.25


class Training(NamedTuple):
    """One run. Its result depends on the study, arm and seed, and its rounding on the hardware and thread count."""

    study: Study
    arm: Arm
    seed: int
    device: torch.device

    @property
    def evaluation(self) -> Recipe:
        own = self.arm.recipe
        crop = "squash" if own.crop == "squash" else "center"
        return Recipe.evaluation(image_size=own.image_size, crop=crop, mean=own.mean, std=own.std)

    def train(self, after_step: Callable[[], object]) -> Any:
        model = self.new_model()
        step = self.stepper(model)
        with (
            self.training_loader() as loader,
            torch.backends.cudnn.flags(torch.backends.cudnn.enabled, deterministic=True),
        ):
            for _ in range(self.study.epochs):
                for images, labels in loader:
                    loss = step(images, labels)
                    after_step()
                if not loss.isfinite():
                    name = f"{self.arm.title}, seed {self.seed}"
                    raise UsageError(f"the run {name}, has diverged. Give a lower {option('lr')}.")
        return model.eval()

    def measure(self, model: nn.Module) -> Result:
        answers = {split: self.answers_of(model, part) for split, part in self.study.photos.scored.items()}
        return Result(answers, *self._biases_of(model))

    def new_model(self) -> Any:
        name, options = self.study.model, {}
        if blank_model(name).pretrained_cfg.get("fixed_input_size"):
            options["img_size"] = self.arm.recipe.output_size
        torch.manual_seed(self.seed)
        remedy = f"Check the name and the network, or give {option('from_scratch', True)}."
        classes, pretrained = len(self.study.pack.classes), not self.study.from_scratch
        model = create_model(name, remedy, pretrained=pretrained, num_classes=classes, **options)
        return model.to(self.device, memory_format=torch.channels_last)

    def training_loader(self) -> ForAugLoader:
        study = self.study
        return self._loader(study.photos.train, self.arm.recipe, training=True, epochs=study.epochs, seed=self.seed)

    def stepper(self, model: Any) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
        """Returns a function that takes one AdamW step, with a linear warm-up and a cosine schedule."""
        steps, rate = self.study.steps, self.study.learning_rate
        heads = model.get_classifier()  # a distilled model has two
        head = set(nn.ModuleList(heads if isinstance(heads, tuple) else [heads]).parameters())
        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for weights in model.parameters():
            speed_up = _NEW_HEAD_SPEED_UP if weights in head and not self.study.from_scratch else 1
            groups.setdefault((rate * speed_up, _WEIGHT_DECAY * (weights.ndim > 1)), []).append(weights)
        optimiser = torch.optim.AdamW(
            [{"params": own, "lr": lr, "weight_decay": decay} for (lr, decay), own in groups.items()], fused=True
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser,
            lambda done: min((done + 1) / (_WARM_UP_SHARE * steps), 1) * (1 + math.cos(math.pi * done / steps)) / 2,
        )
        in_bfloat16 = has_bfloat16(self.device)

        def step(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=in_bfloat16):
                loss = nn.functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            return loss.detach()

        return step

    @torch.no_grad()
    def answers_of(self, model: nn.Module, part: Part) -> np.ndarray:
        # Without TF32, a GPU gives the answers that the saved model gives on a CPU.
        with (
            self._loader(part, self.evaluation, training=False) as loader,
            torch.backends.cudnn.flags(torch.backends.cudnn.enabled, deterministic=True, allow_tf32=False),
        ):
            return torch.cat([model(images).argmax(1) for images, _ in loader]).cpu().numpy()

    def _biases_of(self, model: nn.Module) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
        """The biases, keyed as in `findings.BIASES`, and each class's shortcut. Every run sees the same composites."""
        study, recipe = self.study, self.arm.recipe
        if not study.bias_images:
            return {}, {}
        measures = ["background", *["centre", "size"] * (study.bias_images >= LEAST_FOR_PLACEMENT)]
        with suppress(UsageError):  # no layer suits Grad-CAM
            choose_layer(model, torch.ones(1, 3, *recipe.output_size, device=self.device))
            measures.append("focus")
        report = measure_bias(
            model,
            study.pack,
            split=study.photos.val.split,
            subset=study.photos.val.subset,
            measures=measures,
            head="pack",
            image_size=recipe.image_size,
            mean=recipe.mean,
            std=recipe.std,
            size_factors=[_SMALL_SIZE],
            focus_methods=["grad-cam"],
            limit=study.bias_images,
            draws=None,
            batch_size=study.batch_size,
            decoder=study.decoder,
        )
        estimates = {
            "any background": report.any,
            "other classes": report.other_classes,
            "shortcut": report.shortcut,
            "background gap": report.background_gap,
            "focus": report.focus.get("grad-cam"),
            "centre bias": report.centre_bias,
            "small size": report.sizes.get(_SMALL_SIZE),
        }
        return {
            name: each for name, each in estimates.items() if each and each.value is not None
        }, report.class_shortcuts

    def _loader(self, part: Part, recipe: Recipe, **options: Any) -> ForAugLoader:
        return ForAugLoader(
            self.study.pack,
            split=part.split,
            subset=part.subset,
            recipe=recipe,
            batch_size=self.study.batch_size,
            device=self.device,
            world_size=1,  # under a launcher, each process has runs of its own
            channels_last=True,
            decoder=self.study.decoder,
            **options,
        )
