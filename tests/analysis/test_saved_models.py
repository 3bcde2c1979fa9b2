"""`bias` serves a saved model the input and the labels that it was trained with, or refuses it."""

import argparse
import json
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.analysis import measure_bias
from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack

COLOURS = {"Bengal": "red", "beagle": "lime", "pug": "blue"}  # in the pack's order
TIMMS_ORDER = ["beagle", "Bengal", "pug"]
CONFIG = {"input_size": (3, 48, 48), "mean": (0.5,) * 3, "std": (0.5,) * 3, "classifier": "fc", "num_classes": 3}
INPUT = "--image-size 48 --mean .5 .5 .5 --std .5 .5 .5"


class ByColour(torch.nn.Module):
    def __init__(self, config, num_classes):
        super().__init__()
        self.pretrained_cfg, self.num_classes = config, num_classes
        self.fc = torch.nn.Linear(3, num_classes, bias=False)

    def forward(self, images):
        return self.fc(images.mean((2, 3)))


@pytest.fixture(autouse=True)
def by_colour(tmp_path, monkeypatch):
    """Registers ByColour with timm for one test."""

    def build(pretrained=False, pretrained_cfg=None, num_classes=None, **_):
        config = CONFIG | (pretrained_cfg or {})
        model = ByColour(config, num_classes or config["num_classes"])
        if pretrained:
            timm.models.load_checkpoint(model, f"{config['file']}/model.safetensors")
        return model

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(timm.models._registry._model_entrypoints, "by_colour", build)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    root = tmp_path_factory.mktemp("breeds")
    for name, colour in COLOURS.items():
        for part, mode, suffix in ("foregrounds", "RGBA", "WEBP"), ("backgrounds", "RGB", "JPEG"):
            (folder := root / "cut/val" / part / name).mkdir(parents=True)
            Image.new(mode, (32, 32) if mode == "RGBA" else (64, 64), colour).save(folder / f"1.{suffix}")
    return write_pack(root / "cut", root / "pack", workers=1).path


def weights_for(names):
    """Always right, under these labels."""
    return {"fc.weight": torch.tensor([[float(name == each) for each in COLOURS] for name in names])}


def save_folder(folder, names):
    Path(folder).mkdir(parents=True)
    config = {"architecture": "by_colour", "num_classes": len(names), "label_names": names, "pretrained_cfg": CONFIG}
    Path(folder, "config.json").write_text(json.dumps(config))
    save_file(weights_for(names), f"{folder}/model.safetensors")


def save_as_timm(names, **args):
    args = argparse.Namespace(**{"class_map": "", **args})
    torch.save({"arch": "by_colour", "state_dict": weights_for(names), "args": args}, "last.pt")


@pytest.fixture
def bias(pack, capsys):
    """Gives the reports by name, or the error."""

    def run(options, model="--model by_colour --checkpoint last.pt"):
        failed = main(["bias", str(pack), *f"{model} {options} --measures background --draws 1 --json".split()])
        out, error = capsys.readouterr()
        return error if failed else json.loads(out)["models"]

    return run


def accuracies(reports):
    return [report["same_class"]["value"] for report in reports.values()]


@pytest.mark.parametrize("options", ["", "--head pack"])
def test_a_checkpoint_of_timm_has_timms_labels_and_its_own_input(bias, options):
    save_as_timm(TIMMS_ORDER, img_size=40, mean=[0.25])
    (report,) = bias(options).values()
    assert report["same_class"]["value"] == 1
    assert (report["image_size"], report["mean"], report["std"]) == ([40, 40], [0.25] * 3, [0.5] * 3)


def test_spare_outputs_keep_timms_order(bias):
    save_as_timm([*TIMMS_ORDER, *["spare"] * 997])
    assert "give --head imagenet" in bias("")
    assert accuracies(bias("--head pack")) == [1]


def test_a_class_map_must_be_given(bias):
    save_as_timm(["pug", "fox", "beagle", "Bengal"], class_map="map.txt")
    Path("map.txt").write_text("pug\nfox\nbeagle\nBengal\n")
    assert "Give --label-names FILE" in bias("")
    assert accuracies(bias("--label-names map.txt")) == [1]


@pytest.mark.parametrize("classes", [None, TIMMS_ORDER])
def test_a_loaders_state_says_whether_the_labels_are_the_packs(bias, pack, classes):
    recipe = Recipe(image_size=32, original_prob=0)
    with ForAugLoader(pack, split="val", training=True, batch_size=1, recipe=recipe, classes=classes) as loader:
        torch.save({"model": weights_for(classes or COLOURS), "loader": loader.state_dict()}, "last.pt")
    if classes:
        assert "its own choice of classes" in bias("")
    assert accuracies(bias("--head timm" if classes else "")) == [1]


def test_bare_weights_are_refused_until_their_input_and_order_are_given(bias):
    torch.save(weights_for(TIMMS_ORDER), "last.pt")
    assert "give --mean 0.5 0.5 0.5 --std 0.5 0.5 0.5 --image-size 48. For the loader's, give --mean 0.485" in bias("")
    assert "For the loader's, give --std 0.229 0.224 0.225." in bias("--image-size 48 --mean 0 0 0")
    assert "--image-size=3 is not valid" in bias("--image-size 3")
    assert "--head timm if" in bias(INPUT)
    assert accuracies(bias(f"{INPUT} --head timm")) == [1]
    assert accuracies(bias(f"{INPUT} --head pack")) == [1 / 3]


def test_in_python_the_same_refusals_name_keywords(pack):
    model = timm.create_model("by_colour")
    with pytest.raises(UsageError, match=r"give mean=\(0.5, 0.5, 0.5\), std=\(0.5, 0.5, 0.5\), image_size=48\."):
        measure_bias(model, pack)
    with pytest.raises(UsageError, match="head='timm'"):
        measure_bias(model, pack, image_size=48, mean=CONFIG["mean"], std=CONFIG["std"])


def test_folders_are_matched_by_their_label_names(bias, pack):
    save_folder("models/without", ["pug", "Bengal", "beagle"])
    save_folder("models/with", ["beagle", "fox", "pug", "Bengal"])
    reports = bias("", "--model local-dir:models/without --model local-dir:models/with/")
    assert list(reports) == ["without", "with"] and accuracies(reports) == [1, 1]
    assert reports["with"]["image_size"] == [48, 48]
    report = measure_bias(timm.create_model("local-dir:models/with", pretrained=True), pack, measures=[])
    assert (report.same_class.value, report.std) == (1, CONFIG["std"])


def test_folders_of_one_name_keep_their_columns(bias):
    for folder in "a/with", "b/with":
        save_folder(folder, TIMMS_ORDER)
    assert len(bias("", "--model local-dir:a/with --model local-dir:b/with")) == 2


def test_a_class_that_the_model_never_learnt_is_refused(bias):
    save_folder("old", ["Bengal", "pug"])
    assert "old: the model has no output for beagle" in bias("", "--model local-dir:old")
