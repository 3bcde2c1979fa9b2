"""Zero-shot detectors from transformers."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from dali_foraug.errors import UsageError, require

from ..settings import PathLike
from ..stages import Detector, Prompt
from .loading import finite, half_precision, load_pretrained, loading

_MOST_BOXES = 16  # per prompt, since each box costs a pass of SAM's decoder
_REMEDY = "Check the name and the network, give --detector a folder, or try --preset light."


def load_detector(name: PathLike, threshold: float | None, device: torch.device) -> Detector:
    transformers, family = require("transformers", "segment"), family_of(name)
    with loading("detector", name, _REMEDY):
        model = load_pretrained(transformers.AutoModelForZeroShotObjectDetection, name, device)
        return family(model, transformers.AutoProcessor.from_pretrained(name), threshold)


def family_of(name: PathLike) -> "type[GroundingDino] | type[OwlVit]":
    """Finds the detector's class from its config, without loading weights."""
    transformers = require("transformers", "segment")
    with loading("detector", name, _REMEDY):
        kind = transformers.AutoConfig.from_pretrained(name).model_type
    if kind not in _FAMILIES:
        raise UsageError(f"the detector {name} is of the type {kind}. Use one of {', '.join(_FAMILIES)}.")
    return _FAMILIES[kind]


class GroundingDino:
    """Grounding DINO's image features depend on the text, so each prompt needs a separate forward pass."""

    default_threshold = 0.3

    def __init__(self, model: Any, processor: Any, threshold: float | None = None) -> None:
        self._model = model
        self._processor = processor
        self._threshold = threshold or self.default_threshold

    @torch.inference_mode()
    def detect(self, photos: Sequence[Image.Image], prompts: Sequence[Sequence[Prompt]]) -> list[list[np.ndarray]]:
        device = self._model.device
        pixels = self._processor.image_processor(list(photos), return_tensors="pt").to(device)
        found: list[list[np.ndarray]] = [[] for _ in photos]
        for level in range(max(map(len, prompts))):
            rows = [row for row, own in enumerate(prompts) if level < len(own)]
            texts = [str(prompts[row][level]).lower() for row in rows]
            tokens = self._processor.tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="pt")
            with half_precision(device):
                output = self._model(**{name: value[rows] for name, value in pixels.items()}, **tokens.to(device))
            for row, logits, boxes in zip(rows, output.logits, output.pred_boxes, strict=True):
                found[row].append(_best_boxes(logits.amax(dim=1), boxes, self._threshold, photos[row].size))
        return found


class OwlVit:
    """OWL-ViT takes all of a photo's prompts in one pass. It scores "a type of" low, so it gets only the name."""

    default_threshold = 0.05

    def __init__(self, model: Any, processor: Any, threshold: float | None = None) -> None:
        self._model = model
        self._processor = processor
        self._threshold = threshold or self.default_threshold

    @torch.inference_mode()
    def detect(self, photos: Sequence[Image.Image], prompts: Sequence[Sequence[Prompt]]) -> list[list[np.ndarray]]:
        device = self._model.device
        most = max(map(len, prompts))
        texts = [f"a photo of {prompt.phrase}" for own in prompts for prompt in islice([*own] * most, most)]
        length = self._model.config.text_config.max_position_embeddings
        tokens = self._processor.tokenizer(
            texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        pixels = self._processor.image_processor(list(photos), return_tensors="pt")
        with half_precision(device):
            output = self._model(**pixels.to(device), **tokens.to(device))
        return [
            [
                # Scores are poorly calibrated: boxes under half the best score are object parts and clutter.
                _best_boxes(column, boxes, max(self._threshold, column.max().sigmoid().item() / 2), photo.size)
                for column in logits.T[: len(own)]
            ]
            for photo, own, logits, boxes in zip(photos, prompts, output.logits, output.pred_boxes, strict=True)
        ]


_FAMILIES: dict[str, type[GroundingDino] | type[OwlVit]] = {"grounding-dino": GroundingDino, "owlvit": OwlVit}


def _best_boxes(logits: torch.Tensor, boxes: torch.Tensor, threshold: float, size: tuple[int, int]) -> np.ndarray:
    """Keeps the best boxes above the threshold, converted from relative centres and sizes to pixel corners."""
    scores = finite(logits.float().sigmoid(), "the detector").cpu().numpy()
    best = np.argsort(-scores, kind="stable")[:_MOST_BOXES]
    centres, extents = np.split(boxes.float().cpu().numpy()[best[scores[best] > threshold]], 2, axis=1)
    return np.hstack([centres - extents / 2, centres + extents / 2]).clip(0, 1) * np.tile(size, 2)
