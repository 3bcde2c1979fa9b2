"""One run: trains a model on an arm's recipe, and measures it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from ..._support.environment.device import has_bfloat16
from ...errors import UsageError
from ...loader import ForAugLoader
from ...recipe import Recipe
from ..accuracy import ClassAccuracy
from ..bias.attribution import choose_layer
from ..bias.measure import MEASURES, measure_bias
from ..models import blank_model, create_model
from .arms import Arm
from .photos import Part
from .results import Result
from .study import Study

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

    def run(self, after_step: Callable[[], object]) -> Result:
        model = self.new_model()
        step = self.stepper(model)
        with self.training_loader() as loader, torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for _ in range(self.study.epochs):
                for images, labels in loader:
                    loss = step(images, labels)
                    after_step()
                if not loss.isfinite():
                    raise UsageError(f"the run {self.arm.title}, seed {self.seed}, has diverged. Give a lower --lr.")
        accuracy, mistakes = self._validate(model.eval())
        return Result(accuracy.overall(), accuracy.compute(), mistakes, self.biases_of(model, self.study.bias_images))

    def new_model(self) -> Any:
        name, options = self.study.model, {}
        if blank_model(name).pretrained_cfg.get("fixed_input_size"):
            options["img_size"] = self.arm.recipe.output_size
        torch.manual_seed(self.seed)
        remedy = "Check the name and the network, or give --from-scratch."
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

    def biases_of(self, model: nn.Module, images: int) -> dict[str, float | None]:
        """Measures the biases, keyed as in `findings.BIASES`. Every run sees the same composites."""
        if not images:
            return {}
        recipe, val, measures = self.arm.recipe, self.study.photos.val, list(MEASURES)
        try:
            choose_layer(model.eval(), torch.ones(1, 3, *recipe.output_size, device=self.device))
        except UsageError:  # no layer suits Grad-CAM, so the report lists focus as left out
            measures.remove("focus")
        report = measure_bias(
            model,
            self.study.pack,
            split=val.split,
            subset=val.subset,
            measures=measures,
            head="pack",
            image_size=recipe.image_size,
            mean=recipe.mean,
            std=recipe.std,
            size_factors=[_SMALL_SIZE],
            focus_methods=["grad-cam"],
            limit=images,
            batch_size=self.study.batch_size,
            decoder=self.study.decoder,
        )
        estimates = {
            "any background": report.any,
            "background gap": report.background_gap,
            "focus": report.focus.get("grad-cam"),
            "centre bias": report.centre_bias,
            "small size": report.sizes[_SMALL_SIZE],
        }
        return {name: estimate.value if estimate else None for name, estimate in estimates.items()}

    @torch.no_grad()
    def _validate(self, model: nn.Module) -> tuple[ClassAccuracy, dict[str, dict[str, int]]]:
        own = self.arm.recipe
        crop = "squash" if own.crop == "squash" else "center"
        recipe = Recipe.evaluation(image_size=own.image_size, crop=crop, mean=own.mean, std=own.std)
        classes = self.study.pack.classes
        accuracy = ClassAccuracy(classes)
        mistakes: dict[str, dict[str, int]] = defaultdict(Counter)
        with self._loader(self.study.photos.val, recipe, training=False) as loader:
            for images, labels in loader:
                answers = model(images).argmax(1)
                accuracy.update(answers, labels)
                for label, answer in torch.stack([labels, answers], 1)[labels != answers].tolist():
                    mistakes[classes[label]][classes[answer]] += 1
        return accuracy, mistakes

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
