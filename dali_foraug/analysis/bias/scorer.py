"""Scores each image of a batch: whether the model is right, and where it looks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from . import attribution
from .conditions import Conditions, MaskedBatch
from .report import FOCUS_METHODS


class Scorer:
    """Scores a batch, given which of the model's outputs count as each class."""

    def __init__(
        self, model: nn.Module, outputs: torch.Tensor, cam_layer: nn.Module | None, ig_steps: int, batch_size: int
    ) -> None:
        self.model, self.outputs = model, outputs
        self.cam_layer, self.ig_steps, self.batch_size = cam_layer, ig_steps, batch_size

    @torch.no_grad()
    def hits(self, batch: MaskedBatch) -> torch.Tensor:
        return self.outputs[batch.labels, self.model(batch.images).argmax(1)]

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
