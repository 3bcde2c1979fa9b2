"""Models for `colour_pack` whose biases follow from how they are made. They take 96-pixel images from 0 to 1."""

import torch
from torch import nn

INPUT = {"image_size": 96, "mean": (0, 0, 0), "std": (1, 1, 1)}


def saturation(images):
    """Per class, how far its colour stands out at each pixel: zero on grey."""
    return (images - images.mean(1, keepdim=True) - 0.1).relu().flip(1)


class ObjectModel(nn.Module):
    """Names the colour that it finds in `window`. The fourth output, "nothing", wins below `least` of the image."""

    def __init__(self, window=slice(None), least=0.001):
        super().__init__()
        self.window, self.least, self.features = window, least, nn.Identity()

    def forward(self, images):
        found = self.features(saturation(images))[:, :, self.window, self.window].sum((2, 3))
        shares = found / (2 / 3 - 0.1) / 96**2
        return nn.functional.pad(shares, (0, 1), value=self.least)


class BackgroundModel(nn.Module):
    """Names the class from the grey, and is blind wherever there is colour."""

    def __init__(self):
        super().__init__()
        self.features = nn.Identity()

    def forward(self, images):
        is_grey = images.amax(1, keepdim=True) - images.amin(1, keepdim=True) < 0.02
        levels = torch.tensor([0.25, 0.5, 0.75]).view(1, 3, 1, 1)
        nearness = (1 - 4 * (images.mean(1, keepdim=True) - levels).abs()).relu()
        return self.features(nearness * is_grey).mean((2, 3))


class UniformModel(nn.Module):
    """Spreads its evidence evenly over its feature map."""

    def __init__(self):
        super().__init__()
        self.features = nn.Identity()

    def forward(self, images):
        return self.features(saturation(images).mean((2, 3), keepdim=True).expand(-1, -1, 4, 4)).mean((2, 3))
