"""Any name that packs also works in what comes after."""

import json
import os

import pytest
import torch

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.analysis import ClassAccuracy
from dali_foraug.cli import main
from dali_foraug.pack import write_pack
from tests.pack.pictures import cutout, photo, save

NAMES = [
    os.fsdecode(b"caf\xe9"),
    "pe\u0302che",
    "猫",
    "cat",
    "dog ",
    " ",
    "two\r\nlines",
    "$\\frac{$",
    "=1+1",
    "'tis",
    "class",
]


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd")
    for name in NAMES:
        for split in "train", "val":
            save(photo(name), root / f"photos/{split}/{name}/{name}.jpg")
            save(photo(name), root / f"pairs/{split}/backgrounds/{name}/{name}.jpg")
            save(cutout(name), root / f"pairs/{split}/foregrounds/{name}/{name}.png")
    return write_pack(root / "pairs", root / "pack", originals=root / "photos")


def test_the_commands_take_them(pack, tmp_path):
    preview = ["preview", "--count", "11", "--set", "image_size=32", "--decoder", "builtin", "-o", tmp_path / "a.png"]
    for words in ["info"], ["info", "--json"], ["verify"], preview, ["pack", pack.path, tmp_path / "copy"]:
        assert main([*map(str, words), *[str(pack.path)] * (words[0] != "pack")]) == 0


def test_the_loader_takes_them_as_the_folders_spell_them(pack):
    recipe = Recipe(image_size=16, original_prob=0, per_class={name: {"original_prob": 1} for name in NAMES})
    options = {"batch_size": 11, "device": "cpu", "decoder": "builtin", "outputs": ("labels", "background_labels")}
    with ForAugLoader(pack.path, classes=NAMES, recipe=recipe, **options) as loader:
        labels, background_labels = next(iter(loader))
    assert sorted(labels.tolist()) == list(range(11)) and set(background_labels.tolist()) == {-1}


@pytest.mark.filterwarnings("ignore:Glyph")
def test_they_come_back_from_class_effects_as_a_policy(pack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = torch.arange(len(NAMES)).repeat(20)
    for file, wrong in {"without.csv": 0, "with.csv": 15}.items():
        for run in range(3):
            accuracy = ClassAccuracy(pack.classes)
            accuracy.update(
                torch.where(torch.arange(len(labels)) < 11 * (wrong + run), (labels + 1) % 11, labels), labels
            )
            accuracy.append_to(file, run)
    assert main(["class-effects", "without.csv", "with.csv", "--policy", "policy.json"]) == 0
    recipe = Recipe(image_size=16, original_prob=0, per_class=json.loads((tmp_path / "policy.json").read_text()))
    options = {"batch_size": 11, "device": "cpu", "decoder": "builtin", "outputs": ("background_labels",)}
    with ForAugLoader(pack.path, recipe=recipe, **options) as loader:
        assert set(next(iter(loader))[0].tolist()) == {-1}
