"""Segment Anything 1 and 2, from transformers or from the authors' package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from dali_foraug.errors import require

from ..masks import largest_outline
from ..settings import PathLike
from ..stages import Masker
from .loading import finite, half_precision, load_pretrained, loading, normalise, to_tensor

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_OFFICIAL_BY_WIDTH = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}
_HIERA_TINY_BLOCKS = [1, 2, 7, 2]
_BOXES_AT_ONCE = 8


def load_sam(name: PathLike, device: torch.device, max_side: int = 1024) -> Masker:
    """`max_side` is the longest side that any photo will have."""
    with loading(
        "SAM model", name, "Give --sam a hub name, a transformers folder or SAM 1's official .pth checkpoint."
    ):
        if Path(name).suffix.lower() not in (".pth", ".pt"):
            transformers = require("transformers", "segment")
            published = transformers.PreTrainedConfig.get_config_dict(name)[0]
            if published.get("model_type") not in ("sam2", "sam2_video"):
                return TransformersSam(load_pretrained(transformers.SamModel, name, device))
            config = _image_config(transformers, published, max_side)
            return Sam2(load_pretrained(transformers.Sam2Model, name, device, config=config))
        weights = torch.load(name, map_location="cpu", weights_only=True)
        kind = _OFFICIAL_BY_WIDTH[weights["image_encoder.pos_embed"].shape[-1]]
        model = require("segment_anything", "segment").sam_model_registry[kind]()
        model.load_state_dict(weights)
        return OfficialSam(model.to(device).eval())


def _image_config(transformers: Any, published: dict[str, Any], max_side: int) -> Any:
    """Builds SAM 2's config for images, leaving out the video modules that it is published with."""
    parts = "vision_config", "prompt_encoder_config", "mask_decoder_config"
    config = transformers.Sam2Config(**{name: published[name] for name in parts})
    vision, prompts = config.vision_config, config.prompt_encoder_config
    # The tiny model is chosen for its speed. It takes a quarter of the time if small photos are not enlarged for it.
    if list(vision.backbone_config.blocks_per_stage) == _HIERA_TINY_BLOCKS and 2 * max_side <= prompts.image_size:
        prompts.image_size //= 2
        vision.backbone_feature_sizes = [[side // 2 for side in size] for size in vision.backbone_feature_sizes]
    return config


class _Embedding(NamedTuple):
    features: Sequence[torch.Tensor]  # at one or more scales
    size: tuple[int, int]  # the photo's width and height
    scaled_size: tuple[int, int]  # the photo's width and height in the encoder's input


class _Decoded(NamedTuple):
    logits: torch.Tensor  # of each box's candidate masks, at a quarter of the input's side. They are united.
    predicted_ious: Sequence[float] = ()  # SAM 1 predicts none for the union of its candidates


class _Sam(ABC):
    def __init__(self, model: Any, side: int) -> None:
        self._model = model
        self._side = side

    @abstractmethod
    def _encode(self, pixels: torch.Tensor) -> Sequence[torch.Tensor]: ...

    @abstractmethod
    def _decode(self, features: Sequence[torch.Tensor], boxes: torch.Tensor) -> _Decoded: ...

    def _scaled_size(self, photo: Image.Image) -> tuple[int, int]:
        width, height = (max(1, int(side * self._side / max(photo.size) + 0.5)) for side in photo.size)
        return width, height

    @torch.inference_mode()
    def embed(self, photos: Sequence[Image.Image]) -> list[_Embedding]:
        device = self._model.device
        pixels = torch.zeros(len(photos), 3, self._side, self._side, device=device)
        scaled_sizes = list(map(self._scaled_size, photos))
        for canvas, photo, (width, height) in zip(pixels, photos, scaled_sizes, strict=True):
            scaled = photo.resize((width, height), Image.Resampling.BILINEAR)
            canvas[:, :height, :width] = normalise(to_tensor(scaled, device), _MEAN, _STD)
        with half_precision(device):
            scales = [finite(features, "SAM").float().split(1) for features in self._encode(pixels)]
        return list(map(_Embedding, zip(*scales, strict=True), (photo.size for photo in photos), scaled_sizes))

    def mask(self, embedding: _Embedding, boxes: np.ndarray) -> np.ndarray:
        return self.rated_masks(embedding, boxes)[0]

    @torch.inference_mode()
    def rated_masks(self, embedding: _Embedding, boxes: np.ndarray) -> tuple[np.ndarray, list[float]]:
        """The decoder is small, and stays in single precision."""
        width, height = embedding.scaled_size
        scaled = embedding.features[0].new_tensor(boxes * np.tile(np.divide(embedding.scaled_size, embedding.size), 2))
        masks = []
        ratings: list[float] = []
        for some_boxes in scaled.split(_BOXES_AT_ONCE):
            logits, predicted_ious = self._decode(embedding.features, some_boxes)
            ratings += predicted_ious
            logits = functional.interpolate(logits, (self._side, self._side), mode="bilinear")[..., :height, :width]
            logits = functional.interpolate(logits, embedding.size[::-1], mode="bilinear")
            masks += [largest_outline(union) for union in (logits > 0).any(dim=1).cpu().numpy()]
        return np.stack(masks), ratings


def rated_masks(masker: Masker, embedding: Any, boxes: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Each box's mask, and the IoU that the model predicts for each, if it does."""
    if isinstance(masker, _Sam):
        return masker.rated_masks(embedding, boxes)
    return np.asarray(masker.mask(embedding, boxes), dtype=bool), []


class TransformersSam(_Sam):
    def __init__(self, model: Any) -> None:
        super().__init__(model, model.config.vision_config.image_size)

    def _encode(self, pixels: torch.Tensor) -> Sequence[torch.Tensor]:
        return [self._model.get_image_embeddings(pixels)]

    def _decode(self, features: Sequence[torch.Tensor], boxes: torch.Tensor) -> _Decoded:
        output = self._model(image_embeddings=features[0], input_boxes=boxes[None], multimask_output=True)
        return _Decoded(output.pred_masks[0])


class Sam2(_Sam):
    """SAM 2 takes a photo squashed to a square. Its single mask is right more often than the union of its three."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, model.config.prompt_encoder_config.image_size)

    def _scaled_size(self, photo: Image.Image) -> tuple[int, int]:
        return self._side, self._side

    def _encode(self, pixels: torch.Tensor) -> Sequence[torch.Tensor]:
        return self._model.get_image_embeddings(pixels)

    def _decode(self, features: Sequence[torch.Tensor], boxes: torch.Tensor) -> _Decoded:
        output = self._model(image_embeddings=features, input_boxes=boxes[None], multimask_output=False)
        return _Decoded(output.pred_masks[0], finite(output.iou_scores, "SAM").ravel().tolist())


class OfficialSam(_Sam):
    def __init__(self, model: Any) -> None:
        super().__init__(model, model.image_encoder.img_size)

    def _encode(self, pixels: torch.Tensor) -> Sequence[torch.Tensor]:
        return [self._model.image_encoder(pixels)]

    def _decode(self, features: Sequence[torch.Tensor], boxes: torch.Tensor) -> _Decoded:
        encoder = self._model.prompt_encoder
        sparse, dense = encoder(points=None, boxes=boxes, masks=None)
        logits, _ = self._model.mask_decoder(features[0], encoder.get_dense_pe(), sparse, dense, multimask_output=True)
        return _Decoded(logits)
