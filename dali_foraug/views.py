"""The views of self-supervised methods, as lists of recipes for `ForAugLoader(views=...)`.

They keep `Recipe`'s default recombination. The papers use plain photos, which `original_prob=1` gives.
"""

from typing import Any

from .recipe import Recipe

__all__ = ["dino", "simclr"]

_SHARED = {"three_augment": False, "color_jitter_prob": 0.8, "grayscale_prob": 0.2}


def dino(**changes: Any) -> list[Recipe]:
    """DINO's two global crops of 224 pixels, and then its eight local ones of 96. `changes` go to every view.

    The values are the defaults of `main_dino.py` in facebookresearch/dino, and the operations are the same ones.
    """
    colours = {**_SHARED, "color_jitter": (0.4, 0.4, 0.2, 0.1)}
    large, small = {"image_size": 224, "crop_scale": (0.4, 1.0)}, {"image_size": 96, "crop_scale": (0.05, 0.4)}
    views: list[dict[str, Any]] = [
        {**large, "gaussian_blur_prob": 1.0},
        {**large, "gaussian_blur_prob": 0.1, "solarize_prob": 0.2},
        *[{**small, "gaussian_blur_prob": 0.5}] * 8,
    ]
    return [Recipe(**{**colours, **view, **changes}) for view in views]


def simclr(**changes: Any) -> list[Recipe]:
    """SimCLR's two crops of 224 pixels. `changes` go to both.

    The values are those of google-research/simclr for ImageNet. It does not normalise, so levels run from 0 to 1.

    That code uses TensorFlow, while these operations follow torchvision, as SimCLR's PyTorch ports do. TensorFlow
    draws the crop differently, never under a tenth of the photo, and resizes without antialiasing. It also works on
    floats, adjusts contrast about each channel's mean and saturation in HSV, and blurs with a Gaussian of 23 taps,
    padded with black.
    """
    colours = {**_SHARED, "color_jitter": (0.8, 0.8, 0.8, 0.2), "gaussian_blur_prob": 0.5}
    return [Recipe(**{**colours, "mean": (0, 0, 0), "std": (1, 1, 1), **changes})] * 2
