"""Photos of a red box on blue noise, and stages that know how to find it."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

import dali_foraug
from dali_foraug.preprocessing import Concept, Prompt, Settings, segment

DEMO_PHOTOS = Path(dali_foraug.__file__).parent / "demo_data" / "originals"
BOX = (30, 20, 60, 44)
SIZE = (101, 75)


def box_mask(box=BOX, size=SIZE):
    mask = np.zeros(size[::-1], bool)
    mask[box[1] : box[3], box[0] : box[2]] = True
    return mask


def scene(seed=0, box=BOX, size=SIZE):
    pixels = np.random.default_rng(seed).integers((0, 0, 180), (30, 30, 220), (*size[::-1], 3), dtype=np.uint8)
    pixels[box_mask(box, size)] = (250, 10, 10)
    return Image.fromarray(pixels)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def write_scenes(folder, keys):
    for seed, key in enumerate(keys):
        save(scene(seed), folder / f"{key}.png")
    return folder


def files_of(folder):
    """Everything but what tells how the work went, and the page's number for this very output."""
    paths = (path for path in folder.rglob("*") if path.is_file() and {"journal", "removed"}.isdisjoint(path.parts))
    return {str(path.relative_to(folder)): re.sub(rb"const OUTPUT = \d+", b"", path.read_bytes()) for path in paths}


class Names:
    def __init__(self, *names):
        self.names = names or ("box",)

    def describe(self, class_names):
        return [Concept(name, tuple(map(Prompt, self.names))) for name in class_names]


class RedFinder:
    """A detector and a masker. For the prompt "table" it gives a box of a tenth of the photo, away from the red."""

    def __init__(self):
        self.embedded = 0

    def detect(self, photos, prompts):
        return [[self._boxes(photo, prompt) for prompt in own] for photo, own in zip(photos, prompts, strict=True)]

    def _boxes(self, photo, prompt):
        box = (0, 65, 76, 75) if prompt.name == "table" else photo.getchannel("R").point(lambda v: v > 128).getbbox()
        return np.array([box] if box else [], float).reshape(-1, 4)

    def embed(self, photos):
        self.embedded += len(photos)
        return [photo.size for photo in photos]

    def mask(self, embedding, boxes):
        return np.stack([box_mask(box, embedding) for box in boxes.astype(int)])


def own_stages(**changes):
    finder = RedFinder()
    stages = {"prompts": Names(), "detector": finder, "sam": finder, "infill": "opencv", "classifiers": (), "grow": 4}
    return Settings(**stages | changes)


def counts(report):
    return report.done, report.nothing_found, report.failed, report.remaining


def kept_mask(out, key):
    return np.asarray(Image.open(out / "masks" / f"{key}.png"))


def cut_with(folder, masks="masks", out="out", labels=None, **settings):
    """Segments the folder's `photos` with given masks."""
    settings = Settings(masks=folder / masks, infill="opencv", grow=2, **settings)
    return segment(folder / "photos", folder / out, settings, labels=labels, progress=False)
