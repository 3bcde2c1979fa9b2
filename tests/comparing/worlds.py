"""Generated photos whose objects and backgrounds tell as much about the class as a test wants."""

import numpy as np
from PIL import Image

from dali_foraug.pack import write_pack

SIDE, OBJECT_SIDE = 48, 24
_ROWS, _COLUMNS = np.indices((OBJECT_SIDE, OBJECT_SIDE))
PATTERNS = {"rows": _ROWS // 3 % 2, "columns": _COLUMNS // 3 % 2, "checks": (_ROWS // 3 + _COLUMNS // 3) % 2}
GROUNDS = {"red": (200, 50, 50), "green": (50, 200, 50), "blue": (50, 50, 200), "sand": (200, 200, 120)}


def write_world(folder, splits, pairs=("train", "val"), originals=True):
    """`splits` gives each class's photos as (pattern, ground). It returns the pack's path."""
    random = np.random.default_rng(0)
    for split, classes in splits.items():
        for name, photos in classes.items():
            for number, (pattern, ground) in enumerate(photos):
                noisy = np.add(GROUNDS[ground], random.integers(-40, 40, (SIDE, SIDE, 3)))
                background = Image.fromarray(noisy.astype(np.uint8))
                levels = 90 + 70 * PATTERNS[pattern] + random.integers(-30, 30, _ROWS.shape)
                thing = Image.fromarray(levels.astype(np.uint8)).convert("RGBA")
                photo = background.copy()
                photo.paste(thing, tuple(random.integers(SIDE - OBJECT_SIDE, size=2).tolist()))
                files = {f"photos/{split}/{name}/{number}.JPEG": photo}
                if split in pairs:
                    files[f"cut/{split}/foregrounds/{name}/{number}.WEBP"] = thing
                    files[f"cut/{split}/backgrounds/{name}/{number}.JPEG"] = background
                for path, image in files.items():
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    image.save(folder / path, quality=95)
    if not pairs:
        return write_pack(folder / "photos", folder / "world.pack").path
    return write_pack(folder / "cut", folder / "world.pack", originals=folder / "photos" if originals else None).path


def shortcut(count=32):
    """The ground gives the class away in training, and says nothing in validation."""
    train = {"across": [("rows", "red")] * count, "down": [("columns", "blue")] * count}
    val = {name: [(own[0][0], "red"), (own[0][0], "blue")] * (count // 4) for name, own in train.items()}
    return {"train": train, "val": val}


def shifted(count=32):
    """The ground gives the class away in train and val, and names the wrong class in test."""
    train = shortcut(count)["train"]
    test = {"across": [("rows", "blue")] * (count // 2), "down": [("columns", "red")] * (count // 2)}
    return {"train": train, "val": {name: own[: count // 2] for name, own in train.items()}, "test": test}


def twins(count=32):
    """Two classes have the same object, and differ only in their ground."""
    kinds = {
        "lark": ("rows", "red"),
        "pipit": ("rows", "blue"),
        "fence": ("columns", "green"),
        "net": ("checks", "sand"),
    }
    return {split: {name: [kind] * count for name, kind in kinds.items()} for split in ("train", "val")}
