"""The kernels' steps written per sample in torch, as a baseline for the kernels' speed."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.transforms.v2 import functional as transforms

from dali_foraug._engine.plan.operations import Kind
from dali_foraug._engine.plan.scene import Scene
from dali_foraug.recipe import Recipe

_CHANGES: dict[int, Callable[[torch.Tensor, float], torch.Tensor]] = {
    Kind.GREYSCALE: lambda image, _: transforms.rgb_to_grayscale(image, 3),
    Kind.SOLARISE: lambda image, _: transforms.solarize(image, 0.5),
    Kind.BLUR: lambda image, sigma: _blurred(image, sigma),
    Kind.BRIGHTNESS: transforms.adjust_brightness,
    Kind.CONTRAST: transforms.adjust_contrast,
    Kind.SATURATION: transforms.adjust_saturation,
}


def render_in_torch(
    scene: Scene, canvases: list[torch.Tensor], foregrounds: list[torch.Tensor], recipe: Recipe
) -> torch.Tensor:
    """Renders the default recipe's steps, from whole uint8 CHW images: RGB canvases and RGBA foregrounds."""
    crop, placement = scene.crop, scene.placement
    assert placement and scene.flips is not None and scene.operations is not None
    samples = []
    for i, (canvas, foreground) in enumerate(zip(canvases, foregrounds, strict=True)):
        image = canvas / 255
        if placement.present[i]:
            layer = foreground / 255
            layer[:3] *= layer[3]
            layer = _region(
                _resized(layer, placement.resized[:, i]), placement.box_start[:, i], placement.box_size[:, i]
            )
            alpha = layer[3:]
            weight = (2 * _blurred(alpha, placement.feather_sigma[i]) - 1).clamp_(min=0) if recipe.feather else alpha
            colours = (layer[:3] / alpha.clamp(min=1e-3)).clamp_(max=1)
            _region(image, placement.position[:, i], placement.box_size[:, i]).lerp_(colours, weight)
        image = _resized(_region(image, crop.region_start[:, i], crop.region_size[:, i]), crop.size[:, i])
        if scene.flips[1, i]:
            image = image.flip(-1)
        for operation in scene.operations[i]:
            image = _CHANGES[operation["kind"]](image, float(operation["values"][0]))
        samples.append(image)
    return transforms.normalize(torch.stack(samples), list(recipe.mean), list(recipe.std), inplace=True)


def _region(image: torch.Tensor, start: np.ndarray, size: np.ndarray) -> torch.Tensor:
    return image[:, start[0] : start[0] + size[0], start[1] : start[1] + size[1]]


def _resized(image: torch.Tensor, size: np.ndarray) -> torch.Tensor:
    return F.interpolate(image[None], size.tolist(), mode="bicubic", antialias=True)[0].clamp_(0, 1)


def _blurred(image: torch.Tensor, sigma: float) -> torch.Tensor:
    radius = int(3 * sigma) + 1
    taps = torch.arange(-radius, radius + 1, device=image.device).div(sigma).square_().mul_(-0.5).softmax(0)
    # Unfold and multiply, since cuDNN's convolution would choose an algorithm anew for every image size.
    padded = F.pad(image, (radius,) * 4, mode="replicate")
    return (padded.unfold(2, len(taps), 1) @ taps).unfold(1, len(taps), 1) @ taps
