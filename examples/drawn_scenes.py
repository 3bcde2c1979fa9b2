"""Draws the scenes for background_shortcut.py, as originals and in ForNet's layout.

Each class has a home background, on which nine in ten of its images lie. Four classes have a shape of their own.
The sun and the moon are both discs, so only the sky tells them apart.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

SIDE = 64
AT_HOME = 0.9
# Each shape's corners lie at these distances from its middle, evenly spaced round it.
CLASSES: dict[str, tuple[list[float], tuple[int, int, int]]] = {
    "cross": ([1, 1, 0.35] * 4, (60, 130, 60)),
    "moon": ([0.8] * 32, (25, 25, 70)),
    "bar": ([1, 1, 0.3, 0.25, 0.25, 0.3] * 2, (190, 165, 110)),
    "star": ([1, 0.4] * 5, (130, 130, 130)),
    "sun": ([0.8] * 32, (120, 170, 220)),
    "triangle": ([1] * 3, (140, 70, 60)),
}
HOMES = [colour for _, colour in CLASSES.values()]


def draw_background(colour: tuple[int, int, int], rng: np.random.Generator) -> Image.Image:
    blotches = np.array(colour) + rng.normal(0, 8, 3) + rng.normal(0, 14, (8, 8, 1))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize((SIDE, SIDE), Image.Resampling.BICUBIC)


def draw_object(radii: list[float], rng: np.random.Generator) -> Image.Image:
    """A pale shape of random colour, size and angle, cropped tight."""
    large = 256  # drawn large and shrunk, for smooth edges
    angles = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    corners = large / 2 * (1 + np.array(radii) * [np.cos(angles), np.sin(angles)])
    mask = Image.new("L", (large, large))
    ImageDraw.Draw(mask).polygon(corners.T.ravel().tolist(), fill=255)
    side = int(rng.integers(26, 40))
    mask = ImageOps.contain(mask, (side, side))
    shape = Image.new("RGB", mask.size, tuple(rng.integers(190, 256, 3).tolist()))
    shape.putalpha(mask)
    return shape.crop(mask.getbbox())


def draw_split(fornet: Path, originals: Path, split: str, per_class: int, rng: np.random.Generator) -> None:
    for name, (radii, home) in CLASSES.items():
        folders = fornet / split / "foregrounds" / name, fornet / split / "backgrounds" / name, originals / split / name
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        away = [colour for colour in HOMES if colour != home]
        for number in range(per_class):
            shape = draw_object(radii, rng)
            scene = draw_background(home if rng.random() < AT_HOME else away[rng.integers(len(away))], rng)
            shape.save(folders[0] / f"{number}.WEBP", lossless=True, method=0)
            scene.save(folders[1] / f"{number}.JPEG", quality=95)
            # Near the middle, where photographers put things.
            left, top = ((SIDE - np.array(shape.size)) // 2 + rng.integers(-4, 5, 2)).tolist()
            scene.paste(shape, (left, top), shape)
            scene.save(folders[2] / f"{number}.JPEG", quality=95)
