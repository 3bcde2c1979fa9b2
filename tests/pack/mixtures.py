"""Small packs to mix. Each picture is one flat colour, so a sample's pixels say where they came from."""

import zlib

import numpy as np
from PIL import Image

from dali_foraug.pack import write_pack
from tests.pack.pictures import save

KEYS = {
    "pets": {"train": ["cat/1", "cat/2", "dog/1"], "val": ["cat/9", "dog/9"]},
    "farm": {"train": ["ant/1", "dog/1", "dog/2", "hen/1"]},
    "things": {"train": ["cup/1", "cup/2", "pen/1"]},  # objects alone
    "scenes": {"train": ["hall/1", "hall/2", "road/1", "sea/1", "yard/1"], "val": ["hall/9"]},  # photos alone
    "floors": {"val": ["floor/1", "floor/2"]},  # photos alone
}
LONE_BACKGROUNDS = {"pets": ["cat/lone"], "farm": ["hen/lone"]}
SIDE = 48


def colour(pack, key, part):
    return tuple(np.random.default_rng(zlib.crc32(f"{pack} {key} {part}".encode())).integers(20, 236, 3).tolist())


def draw_packs(folder):
    """The path of each pack in KEYS, by its name."""

    def draw(name, split, key, part):
        is_object = part == "foreground"
        side = 12 + 6 * int(key[-1]) % 24 if is_object else SIDE
        image = Image.new("RGBA" if is_object else "RGB", (side, side), colour(name, key, part))
        place = f"originals/{split}" if part == "original" else f"fornet/{split}/{part}s"
        save(image, folder / name / place / f"{key}.png")

    photos, pairs = ["original"], ["original", "foreground", "background"]
    packs = {}
    for name, parts in {
        "pets": pairs,
        "farm": pairs,
        "things": ["foreground"],
        "scenes": photos,
        "floors": photos,
    }.items():
        for split, keys in KEYS[name].items():
            for key in keys:
                for part in parts:
                    draw(name, split, key, part)
        for key in LONE_BACKGROUNDS.get(name, []):
            draw(name, "train", key, "background")
        source = folder / name / ("originals" if parts == photos else "fornet")
        originals = folder / name / "originals" if parts == pairs else None
        packs[name] = write_pack(source, folder / f"{name}.pack", originals=originals, workers=1).path
    return packs
