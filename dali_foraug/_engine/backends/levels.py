"""Lookup tables from 8-bit levels to output values, so that the kernels need not know the output's dtype."""

from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from ...recipe import Recipe

UINT8_LEVELS = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
UNIT_LEVELS = UINT8_LEVELS / np.float32(255)
NOISE_LEVELS = 4095  # as in kernels/operations.h. An odd count puts one quantile at exactly 0


def _mean_and_std(recipe: Recipe) -> NDArray[np.float32]:
    return np.array([recipe.mean, recipe.std], np.float32)[..., None]


def normalised_levels(recipe: Recipe) -> NDArray[np.float32]:
    """Each channel's 256 results, computed as torchvision's ToTensor and Normalize do."""
    mean, std = _mean_and_std(recipe)
    return (UNIT_LEVELS - mean) / std


@cache
def normal_noise() -> NDArray[np.float32]:
    """Evenly spaced quantiles of the standard normal distribution, for each channel."""
    return np.array([[NormalDist().inv_cdf((i + 0.5) / NOISE_LEVELS) for i in range(NOISE_LEVELS)]] * 3, np.float32)


def uint8_noise(recipe: Recipe) -> NDArray[np.uint8]:
    """The uint8 levels that come nearest to `normal_noise` once they are normalised."""
    mean, std = _mean_and_std(recipe)
    return np.rint(255 * (mean + std * normal_noise())).clip(0, 255).astype(np.uint8)
