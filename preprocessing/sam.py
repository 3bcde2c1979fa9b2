"""Segment Anything, from transformers or from the authors' package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from dali_foraug.errors import require

from .masks import largest_outline
from .models import finite, half_precision, load_pretrained, loading, normalise, to_tensor
from .settings import PathLike
from .stages import Masker

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_OFFICIAL_BY_WIDTH = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}
_BOXES_AT_ONCE = 8


def load_sam(name: PathLike, device: torch.device) -> Masker:
    with loading("SAM model", name, "Give --sam a hub name, a transformers folder or an official .pth checkpoint."):
        if Path(name).suffix.lower() not in (".pth", ".pt"):
            return TransformersSam(load_pretrained(require("transformers", "segment").SamModel, name, device))
        weights = torch.load(name, map_location="cpu", weights_only=True)
        kind = _OFFICIAL_BY_WIDTH[weights["image_encoder.pos_embed"].shape[-1]]
        model = require("segment_anything", "segment").sam_model_registry[kind]()
        model.load_state_dict(weights)
        return OfficialSam(model.to(device).eval())


class _Embedding(NamedTuple):
    features: torch.Tensor
    size: tuple[int, int]  # the photo's width and height
    scaled_size: tuple[int, int]  # the same, in the encoder's input


class _Sam(ABC):
    def __init__(self, model: Any, side: int) -> None:
        self._model = model
        self._side = side

    @abstractmethod
    def _encode(self, pixels: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def _decode(self, features: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        """Three candidates' logits for each box, at a quarter of the input's side."""

    @torch.inference_mode()
    def embed(self, photos: Sequence[Image.Image]) -> list[_Embedding]:
        device = self._model.device
        pixels = torch.zeros(len(photos), 3, self._side, self._side, device=device)
        scaled_sizes = []
        for canvas, photo in zip(pixels, photos, strict=True):
            width, height = (max(1, int(side * self._side / max(photo.size) + 0.5)) for side in photo.size)
            scaled = photo.resize((width, height), Image.Resampling.BILINEAR)
            canvas[:, :height, :width] = normalise(to_tensor(scaled, device), _MEAN, _STD)
            scaled_sizes.append((width, height))
        with half_precision(device):
            features = finite(self._encode(pixels), "SAM").float()
        return list(map(_Embedding, features.split(1), (photo.size for photo in photos), scaled_sizes))

    @torch.inference_mode()
    def mask(self, embedding: _Embedding, boxes: np.ndarray) -> np.ndarray:
        """The decoder is small, and stays in single precision."""
        width, height = embedding.scaled_size
        scaled = embedding.features.new_tensor(boxes * np.tile(np.divide(embedding.scaled_size, embedding.size), 2))
        masks = []
        for some_boxes in scaled.split(_BOXES_AT_ONCE):
            logits = self._decode(embedding.features, some_boxes)
            logits = functional.interpolate(logits, (self._side, self._side), mode="bilinear")[..., :height, :width]
            logits = functional.interpolate(logits, embedding.size[::-1], mode="bilinear")
            masks += [largest_outline(union) for union in (logits > 0).any(dim=1).cpu().numpy()]
        return np.stack(masks)


class TransformersSam(_Sam):
    def __init__(self, model: Any) -> None:
        super().__init__(model, model.config.vision_config.image_size)

    def _encode(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._model.get_image_embeddings(pixels)

    def _decode(self, features: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        return self._model(image_embeddings=features, input_boxes=boxes[None], multimask_output=True).pred_masks[0]


class OfficialSam(_Sam):
    def __init__(self, model: Any) -> None:
        super().__init__(model, model.image_encoder.img_size)

    def _encode(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._model.image_encoder(pixels)

    def _decode(self, features: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        encoder = self._model.prompt_encoder
        sparse, dense = encoder(points=None, boxes=boxes, masks=None)
        return self._model.mask_decoder(features, encoder.get_dense_pe(), sparse, dense, multimask_output=True)[0]
