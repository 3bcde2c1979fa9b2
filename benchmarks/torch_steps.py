"""The kernels' steps written per sample in torch: what one would write without them."""

import numpy as np
import torch
import torch.nn.functional as F
from torchvision.transforms.v2 import functional as transforms

from dali_foraug.plan.scene import BLUR, BRIGHTNESS, CONTRAST, GREYSCALE, SATURATION, SOLARISE, Scene
from dali_foraug.recipe import Recipe

_JITTERS = {
    BRIGHTNESS: transforms.adjust_brightness,
    CONTRAST: transforms.adjust_contrast,
    SATURATION: transforms.adjust_saturation,
}


def render_in_torch(
    scene: Scene, canvases: list[torch.Tensor], foregrounds: list[torch.Tensor], recipe: Recipe
) -> torch.Tensor:
    """From whole uint8 CHW images, RGB and RGBA. For paste-crop with the random-resized crop, and no jut."""
    crop, placement, look = scene.crop, scene.placement, scene.look
    assert placement and look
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
        if look.flip[i]:
            image = image.flip(-1)
        if look.effect[i] == GREYSCALE:
            image = transforms.rgb_to_grayscale(image, 3)
        elif look.effect[i] == SOLARISE:
            image = transforms.solarize(image, 0.5)
        elif look.effect[i] == BLUR:
            image = _blurred(image, look.blur_sigma[i])
        for step, factor in zip(look.jitter_steps[i], look.jitter_factors[i], strict=True):
            image = _JITTERS[step](image, float(factor))
        samples.append(image)
    return transforms.normalize(torch.stack(samples), list(recipe.mean), list(recipe.std), inplace=True)


def _region(image: torch.Tensor, start: np.ndarray, size: np.ndarray) -> torch.Tensor:
    return image[:, start[0] : start[0] + size[0], start[1] : start[1] + size[1]]


def _resized(image: torch.Tensor, size: np.ndarray) -> torch.Tensor:
    return F.interpolate(image[None], size.tolist(), mode="bicubic", antialias=True)[0].clamp_(0, 1)


def _blurred(image: torch.Tensor, sigma: float) -> torch.Tensor:
    radius = int(3 * sigma) + 1
    taps = torch.arange(-radius, radius + 1, device=image.device).div(sigma).square_().mul_(-0.5).softmax(0)
    # Windows and a product, since cuDNN would choose an algorithm anew for every ragged shape.
    padded = F.pad(image, (radius,) * 4, mode="replicate")
    return (padded.unfold(2, len(taps), 1) @ taps).unfold(1, len(taps), 1) @ taps
