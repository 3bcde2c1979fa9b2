"""tests/data/format1.pack stands for the packs that users keep. Every release must read it. Never rebuild it."""

import hashlib
from pathlib import Path

import pytest

from dali_foraug.pack import Pack, verify_pack
from dali_foraug.pack.masks import decode_mask
from tests.pack.pictures import decode

PATH = Path(__file__).parents[1] / "data/format1.pack"
ALL = ("original", "background", "foreground")
# Key: parts, label, ratio and mean alpha.
TRAIN = {
    "disc/train0": (ALL, 0, 0.1979, 0.7917),
    "disc/train1": (ALL, 0, 0.1979, 0.7917),
    "disc/train2": (("background", "foreground"), 0, 0.1979, 0.7917),
    "disc/train3": (("original", "foreground"), 0, 0.1979, 0.7917),
    "disc/x.1 猫": (ALL, 0, 0.1964, 0.7855),  # soft alpha, on grey JPEGs
    "square/train0": (ALL, 1, 0.237, 0.9479),
    "square/train1": (ALL, 1, 0.237, 0.9479),
    "square/train2": (("original", "background"), 1, 0, 0),
    "square/train3": (("original",), 1, 0, 0),
    "wedge/train0": (ALL, 2, 0.1292, 0.5167),
    "wedge/train1": (ALL, 2, 0.1292, 0.5167),
    "wedge/train2": (("foreground",), 2, 0.1979, 0.5167),
    "wedge/train3": (("background",), 2, 0, 0),
}
VAL = {
    "disc/val0": (ALL, 0, 0.1979, 0.7917),
    "square/val0": (ALL, 1, 0.237, 0.9479),
    "wedge/val0": (ALL, 2, 0.1292, 0.5167),
}


def test_it_opens_and_verifies():
    pack = Pack(PATH)
    assert (pack.format, pack.fingerprint, pack.max_side) == (1, "11662fa02801e312", 1024)
    assert (pack.splits, pack.classes) == (["train", "val"], ["disc", "square", "wedge"])
    assert pack.split("train").skipped == [{"key": "wedge/empty", "part": "original", "reason": "the file is empty"}]
    assert verify_pack(PATH) == []


@pytest.mark.parametrize(
    ("name", "rows", "images", "digest"),
    [("train", TRAIN, 12, "b39bcffcc664bfb1"), ("val", VAL, 3, "87fde64a8b975255")],
)
def test_its_content(name, rows, images, digest):
    split = Pack(PATH).split(name)
    assert (list(split.keys), split.num_images) == (list(rows), images)
    stored = hashlib.sha256()
    for row, (parts, *numbers) in enumerate(rows.values()):
        entry = split.index[row]
        assert tuple(part for part in ALL if entry[part]["size"]) == parts
        assert [entry["label"], entry["ratio"], entry["mean_alpha"]] == pytest.approx(numbers, abs=1e-4)
        for part in parts:
            stored.update(split.read(row, part))
            assert decode(split.read(row, part)).shape == (entry[part]["height"], entry[part]["width"], 3)
        if "foreground" in parts:
            stored.update(split.read(row, "mask"))
            assert decode_mask(split.read(row, "mask"), 20, 24).mean() / 255 == pytest.approx(entry["mean_alpha"])
    assert stored.hexdigest()[:16] == digest
