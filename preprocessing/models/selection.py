"""Chooses the best of a photo's candidate cut-outs (variants) by the paper's score."""

import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from dali_foraug.errors import UsageError, require

from ..settings import PathLike
from ..stages import Classifier, Concept
from .loading import finite, half_precision, loading, normalise, to_tensor

_BEST_RATIO = 0.1
_GREYS = (64, 128, 192)  # several backdrops, since an object may blend into any one grey
_CANVAS_SIDE, _OBJECT_SIDE = 224, 180
_IMAGES_AT_ONCE = 64


class Variant(NamedTuple):
    foreground: Image.Image
    background: Image.Image
    ratio: float
    mask: np.ndarray
    border: np.ndarray | None = None  # the part of the mask whose alpha was solved for
    probabilities: tuple[float, float] | None = None  # the class's probability on foreground and background
    predicted_iou: float | None = None  # SAM's own rating of the mask


def score(ratio: float, on_foreground: float = 1.0, on_background: float = 0.0) -> float:
    """Scores a variant from its area and the class probability on each layer. The defaults score area alone."""

    def log(value: float) -> float:
        return math.log(max(value, 1e-12))

    return log(on_foreground) + log(1 - on_background) + 2 * log(1 - abs(ratio - _BEST_RATIO))


def select(
    choices: Sequence[Sequence[Variant]], concepts: Sequence[Concept], classifier: Classifier | None
) -> list[Variant]:
    """Returns each photo's best variant, with its class probabilities. A tie goes to the more specific prompt."""
    asked = [
        (row, place)
        for row, variants in enumerate(choices)
        if classifier is not None and classifier.knows(concepts[row])
        for place in range(len(variants))
    ]
    evidence = {}
    if asked and classifier is not None:
        views = [(view, concepts[row]) for row, place in asked for view in _views(choices[row][place])]
        answers = classifier.probabilities([view for view, _ in views], [concept for _, concept in views])
        for key, (*on_greys, on_background) in zip(asked, np.reshape(answers, (len(asked), -1)), strict=True):
            evidence[key] = (float(np.mean(on_greys)), float(on_background))
    best = []
    for row, variants in enumerate(choices):
        scores = [score(variant.ratio, *evidence.get((row, place), ())) for place, variant in enumerate(variants)]
        place = scores.index(max(scores))
        best.append(variants[place]._replace(probabilities=evidence.get((row, place))))
    return best


def _views(variant: Variant) -> list[Image.Image]:
    """The object centred on each grey, then the background."""
    scale = _OBJECT_SIDE / max(variant.foreground.size)
    width, height = (max(1, round(side * scale)) for side in variant.foreground.size)
    foreground = variant.foreground.resize((width, height))
    canvases = [Image.new("RGB", (_CANVAS_SIDE, _CANVAS_SIDE), (grey,) * 3) for grey in _GREYS]
    for canvas in canvases:
        canvas.paste(foreground, ((_CANVAS_SIDE - width) // 2, (_CANVAS_SIDE - height) // 2), foreground)
    return [*canvases, variant.background]


class TimmEnsemble:
    """ImageNet-1k classifiers. A hypernym's probability is the sum over its descendants."""

    def __init__(self, names: Sequence[PathLike], device: torch.device) -> None:
        self._device = device
        self._models = [_load_classifier(name).to(device).eval() for name in names]

    def knows(self, concept: Concept) -> bool:
        return bool(concept.imagenet_outputs)

    @torch.inference_mode()
    def probabilities(self, images: Sequence[Image.Image], concepts: Sequence[Concept]) -> list[float]:
        by_size: dict[tuple[int, int], torch.Tensor] = {}
        total = torch.zeros(len(images), 1000, device=self._device)
        for model in self._models:
            config = model.pretrained_cfg
            size = (config["input_size"][2], config["input_size"][1])
            if size not in by_size:  # resized, not cropped, since remnants of the object may lie at an edge
                by_size[size] = torch.stack([to_tensor(image.resize(size), self._device) for image in images])
            pixels = normalise(by_size[size], config["mean"], config["std"])
            with half_precision(self._device):
                logits = torch.cat([model(some) for some in pixels.split(_IMAGES_AT_ONCE)])
            total += finite(logits, "a classifier").float().softmax(dim=1)
        mean = (total / len(self._models)).cpu().numpy()
        return [float(row[list(concept.imagenet_outputs)].sum()) for row, concept in zip(mean, concepts, strict=True)]


def _load_classifier(name: PathLike) -> Any:
    timm = require("timm", "segment")
    with loading("classifier", name, "Give --classifiers timm's names of ImageNet-1k models, or their folders."):
        source = f"local-dir:{name}" if os.path.isdir(name) else os.fspath(name).removeprefix("timm/")
        model = timm.create_model(source, pretrained=True)
    if model.num_classes != 1000:
        raise UsageError(f"the classifier {name} has {model.num_classes} classes. Use one with ImageNet's 1,000.")
    return model
