"""Runs the commands and code of docs/guides as they are printed, on a few photos and with smaller numbers."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
from PIL import Image

from dali_foraug.benchmarks.support.downloads import read_samples, write_patches, write_tars
from dali_foraug.pack import Pack
from tests.pack.devkit import write_devkit
from tests.trainers.launch import ON_LOOPBACK_AND_CPU, ROOT, torchrun

BUNDLED = ROOT / "dali_foraug/demo_data"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch, no_warnings):
    """A working folder with what the guides use of the checkout."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def run_commands(block):
    for line in block.splitlines():
        if line.startswith("pip install"):  # the tests' environment stands in for it
            extras = re.findall(r"\w+", "".join(re.findall(r"\[.*\]", line)))
            assert set(extras) <= set(metadata.metadata("dali-foraug").get_all("Provides-Extra"))
        elif "nltk.downloader" not in line:  # and Debian's WordNet for this
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            environment = os.environ | ON_LOOPBACK_AND_CPU | {"PATH": path}
            done = subprocess.run(shlex.split(line), env=environment, capture_output=True, text=True, check=False)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            assert not re.search(r"\wWarning:", done.stderr), f"{line}\n{done.stderr}"


def follow(guide, replacements=()):
    """Runs every block in order, and returns the globals of the Python ones."""
    text = (ROOT / "docs/guides" / guide).read_text()
    for printed, smaller in dict(replacements).items():
        assert printed in text
        text = text.replace(printed, smaller)
    names = {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert language in ("sh", "python", "text")
        if language == "sh":
            run_commands(block)
        elif language == "python":
            exec(block, names)
    return names


@pytest.mark.slow
def test_training_on_imagenet():
    samples = read_samples(BUNDLED / "originals", BUNDLED / "fornet")
    samples.sort(key=lambda each: each.split == "train")  # the devkit lists val's photos from 1, with no gap
    samples += [each for each in samples if each.split == "train"] * 3  # each of ForNet's twenty zips needs one
    ids = {"cat": "n02123045", "cup": "n07930864", "person": "n00007846", "rocket": "n04099429"}
    stems = {"train": "{}_{}", "val": "ILSVRC2012_val_{1:08d}"}
    samples = [
        each._replace(class_name=ids[each.class_name], stem=stems[each.split].format(ids[each.class_name], number))
        for number, each in enumerate(samples, 1)
    ]
    write_patches(samples, Path("fornet-download"))
    write_devkit(samples, write_tars(samples, Path("imagenet-download")))

    smaller = {
        "torchrun --nproc-per-node 8": shlex.join(torchrun()[0]),
        "--epochs 300 --batch-size 256": "--epochs 1 --batch-size 6 --image-size 64",
        "= 300, 256": "= 2, 4",
    }
    names = follow("imagenet.md", smaller)
    assert torch.load("runs/resnet50/checkpoint.pt")["model"]["fc.bias"].shape == (4,)
    assert names["train"].epoch == 2 and names["train"].dataset.classes == sorted(ids.values())
    assert names["images"].shape == (4, 3, 224, 224) and names["labels"].tolist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_training_on_your_own_photos():
    if not Path("/usr/share/wordnet").is_dir():
        pytest.skip("Debian's wordnet-base is not installed")
    for folder in "train/cat", "train/cup", "val/cup":  # under names that ImageNet has once
        name = folder.replace("cat", "tabby cat").replace("cup", "coffee mug")
        shutil.copytree(BUNDLED / "originals" / folder, Path("photos", name))
    Path("photos/test/tabby cat").mkdir(parents=True)
    with Image.open(BUNDLED / "originals/train/cat/chelsea.JPEG") as photo:
        photo.rotate(20).save("new.jpg")
    shutil.copy("new.jpg", "photos/test/tabby cat")

    names = follow("own-photos.md", {"-o results": "--epochs 1 --seeds 1 -o results"})
    assert all(Path(name).is_file() for name in ("cut/review.html", "preview.png", "bias.png", "results-2/results.md"))
    assert (Pack("photos.pack").split("train").index["ratio"] > 0.1).all()
    answer = names["model"].pretrained_cfg["label_names"][names["scores"].argmax()]
    assert f'"test","tabby cat/new","tabby cat","with",0,"{answer}"' in Path("results/predictions.csv").read_text()


def test_adding_foraug_to_a_dali_pipeline():
    shutil.copytree(BUNDLED, "dali_foraug/demo_data")
    names = follow("dali-pipeline.md")
    assert [batch["images"].shape for (batch,) in names["train"]] == [(3, 3, 224, 224)] * 2
    assert names["labels"].tolist() == [3]  # the last of four validation images, alone in its batch
