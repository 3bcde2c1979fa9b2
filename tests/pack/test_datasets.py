"""`write_pack` of data sets in Python."""

import io
import os
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets as vision

from dali_foraug.errors import UsageError
from dali_foraug.pack import verify_pack, write_pack
from tests.fn.manual import run_blocks
from tests.pack.pictures import decode, draw_image_folder, encode, photo, psnr
from tests.pack.shards import PHOTOS, parquet, write

A, B, C, D = PHOTOS


def rows(split):
    return {key: (int(split.index["label"][row]), split.read(row, "original")) for row, key in enumerate(split.keys)}


def test_each_kind_of_image_and_label(tmp_path, caplog):
    path, pixels = write(tmp_path, {"a.jpg": A}) / "a.jpg", np.array(photo())
    kept = [(path, 0), [B, np.int64(1)], {"image": Image.open(io.BytesIO(C)), "label": torch.tensor(1)}]
    changed = Image.open(io.BytesIO(D))
    changed.paste(photo())
    drawn = [(each, 0) for each in (photo(), changed, pixels, torch.from_numpy(pixels).permute(2, 0, 1))]
    pack = write_pack({"train": kept, "Validation": drawn}, tmp_path / "pack", classes=["z", "y"])
    assert pack.classes == ["z", "y"] and not verify_pack(pack.path) and not caplog.text
    assert rows(pack.split("train")) == {"z/a": (0, A), "y/0000001": (1, B), "y/0000002": (1, C)}
    assert [psnr(decode(data), pixels) >= 45 for _, data in rows(pack.split("val")).values()] == [True] * 4


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [("ba", {}, ["a", "b"]), ("ba", {"classes": ["b", "a"]}, ["b", "a"]), ([2, 0], {}, ["0", "1", "2"])],
)
def test_the_order_of_the_classes(tmp_path, labels, options, classes):
    pack = write_pack({"train": list(zip([A, B], labels, strict=True))}, tmp_path / "pack", **options)
    found = {data: pack.classes[label] for label, data in rows(pack.split("train")).values()}
    assert pack.classes == classes and found == {A: str(labels[0]), B: str(labels[1])}


@pytest.mark.parametrize(("upright", "width"), [(None, 40), (False, 48)])
def test_decoded_and_encoded_photos_turn_alike(tmp_path, upright, width):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(photo(), exif=exif)
    items = [data, Image.open(io.BytesIO(data)).convert("RGB")]
    pack = write_pack({"train": items}, tmp_path / "pack", unlabelled=True, upright=upright)
    assert pack.split("train").index["original"]["width"].tolist() == [width] * 2


def test_the_manuals_flowers_keep_their_jpegs(tmp_path, monkeypatch):
    savemat = pytest.importorskip("scipy.io").savemat
    folder = write(tmp_path / "data/flowers-102", {f"jpg/image_{n + 1:05d}.jpg": PHOTOS[n] for n in range(4)})
    savemat(folder / "setid.mat", {"trnid": [1, 2], "valid": [3, 4]})
    savemat(folder / "imagelabels.mat", {"labels": [1, 102, 102, 1]})
    monkeypatch.setattr(vision.Flowers102, "_check_integrity", lambda _: True)  # the real files' checksums
    monkeypatch.chdir(tmp_path)
    names = run_blocks("pack.md", "Data sets in Python", {})
    first, *_, last = names["pack"].classes
    assert names["pack"].classes == vision.Flowers102.classes
    assert rows(names["pack"].split("val")) == {f"{first}/image_00004": (0, D), f"{last}/image_00003": (101, C)}
    assert isinstance(names["splits"]["train"][0][0], Image.Image)


def test_a_subset_keeps_its_jpegs_and_a_transform_is_applied(tmp_path):
    folder = write(tmp_path / "photos", {"a/1.jpg": A, "b/2.jpg": B})
    subset = torch.utils.data.Subset(vision.ImageFolder(folder), [1])
    cropped = vision.ImageFolder(folder, transform=lambda image: image.crop((0, 0, 8, 8)))
    pack = write_pack({"train": cropped, "val": subset}, tmp_path / "pack")
    assert rows(pack.split("val")) == {"b/2": (1, B)} and set(pack.split("train").index["original"]["width"]) == {8}


def test_splits_that_number_their_classes_differently_are_refused(tmp_path):
    draw_image_folder(tmp_path, ["train/a/1", "train/b/1", "val/b/1"])
    with pytest.raises(UsageError, match="number their classes differently"):
        write_pack({split: vision.ImageFolder(tmp_path / split) for split in ("train", "val")}, tmp_path / "pack")


def test_hugging_faces_data_sets_keep_their_jpegs(tmp_path):
    hub = pytest.importorskip("datasets")
    features = hub.Features({"image": hub.Image(), "label": hub.ClassLabel(names=["dog", "cat"])})
    images = [{"bytes": A, "path": "x.jpg"}, {"bytes": None, "path": str(tmp_path / "b.jpg")}]
    write(tmp_path, {"b.jpg": B, "x.parquet": parquet({"image": images, "label": [1, 0]})})
    data = hub.Dataset.from_parquet(str(tmp_path / "x.parquet"), features=features, cache_dir=tmp_path / "cache")
    pack = write_pack(hub.DatasetDict(train=data, validation=data.with_format("torch").select([0])), tmp_path / "pack")
    assert rows(pack.split("train")) == {"dog/b": (0, B), "cat/0000000": (1, A)}
    assert rows(pack.split("val")) == {"cat/0000000": (1, A)}


class Made:
    def __init__(self, count, make):
        self.count, self.make = count, make

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index), 0


def test_only_a_few_images_are_in_memory(tmp_path):
    tracemalloc.start()
    try:
        pack = write_pack({"train": Made(200, lambda _: A + bytes(1 << 20))}, tmp_path / "pack", workers=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert pack.split("train").num_images == 200 and peak < 50 << 20


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"dev": [(A, 0)]}, {}, "the key 'dev'"),
        ({"train": iter([(A, 0)])}, {}, "has a length and can be indexed"),
        ({"train": "photos"}, {}, "has a length and can be indexed"),
        ({"train": [(A, 0), (torch.zeros(3, 8, 8), 0)]}, {}, r"train\[1\].*float32.*no transform"),
        ({"train": [(A, 0, 1)]}, {}, "3 values"),
        ({"train": [{"pixels": A}]}, {}, "none is image"),
        ({"train": [(A, 0.5)]}, {}, r"train\[0\] has the label '0.5'"),
        ({"train": [(A, 2)]}, {"classes": ["a", "b"]}, "from 0 to 1"),
        ({"train": [(A, 0), (B, -1)]}, {}, r"no label \(1\): train/1"),
        ({"train": [(b"text", 0)]}, {}, "cannot use train/0"),
        ({"train": Made(2, lambda index: 1 / 0)}, {}, r"train\[0\]: division by zero"),
        ({"train": Made(2, lambda _: A + os.urandom(16))}, {}, "another image the second time"),
        ({"train": [(A, 0)]}, {"classes": "ab"}, "a list of names"),
        ({"train": [(A, 0)]}, {"originals": "photos"}, "Leave originals="),
        ("photos", {"classes": ["a"]}, "classes= is for data sets"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, source, options, message):
    with pytest.raises(UsageError, match=message):
        write_pack(source, tmp_path / "pack", **options)
