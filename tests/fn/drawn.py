"""A small ForNet whose classes differ in their object's shape and colour."""

import numpy as np
from PIL import Image, ImageDraw

from dali_foraug.pack import write_pack

COLOURS = {"blue": (20, 40, 230), "red": (230, 30, 20), "yellow": (250, 240, 40)}
IMAGES = {"train": 99, "val": 21}


def blotches(rng, width, height, low=0, high=256):
    coarse = Image.fromarray(rng.integers(low, high, (6, 6, 3), np.uint8))
    return coarse.resize((width, height), Image.Resampling.BICUBIC)


def draw_pack(folder):
    rng = np.random.default_rng(0)
    for split, count in IMAGES.items():
        for number in range(count):
            label = number % len(COLOURS)
            name, colour = list(COLOURS.items())[label]
            side = int(rng.integers(34, 44))
            shape = Image.new("RGBA", (side, side))
            ImageDraw.Draw(shape).regular_polygon((side / 2, side / 2, side / 2), (3, 4, 16)[label], fill=colour)
            shape = shape.crop(shape.getbbox())
            background = blotches(rng, *rng.integers(48, 64, 2).tolist(), 100, 150)
            original = background.copy()
            original.paste(shape, (6, 6), shape)
            for path, image in {
                f"fornet/{split}/foregrounds/{name}/{number}.WEBP": shape,
                f"fornet/{split}/backgrounds/{name}/{number}.JPEG": background,
                f"originals/{split}/{name}/{number}.JPEG": original,
            }.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                image.save(folder / path)
    return write_pack(folder / "fornet", folder / "drawn.pack", originals=folder / "originals", workers=1).path
