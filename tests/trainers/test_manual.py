"""The lines that docs/trainers.md gives for each trainer, followed by what that trainer then does with them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from timm.data import Mixup

from dali_foraug import ForAugLoader, Recipe
from tests.fn.drawn import IMAGES
from tests.fn.manual import run_blocks
from tests.trainers.script_flags import args_of

BATCH, CLASSES = 16, 3

pytestmark = pytest.mark.usefixtures("no_warnings")


def run_for(script, pack, **flags):
    return run_blocks("trainers.md", script, {"args": args_of(script, pack, **flags)})


def assert_learns(train, val, mix=lambda *batch: batch):
    """The classes differ in colour, so a linear model on the mean colour tells them apart if the labels are right."""
    linear = torch.nn.Linear(3, CLASSES, bias=False)
    torch.nn.init.zeros_(linear.weight)
    optimizer = torch.optim.SGD(linear.parameters(), 0.1)
    for epoch in range(3):
        train.sampler.set_epoch(epoch)
        for batch in train:
            images, targets = mix(*batch)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(linear(images.mean((2, 3))), targets).backward()
            optimizer.step()
    right = torch.cat([linear(images.mean((2, 3))).argmax(1) == labels for images, labels in val])
    assert len(right) == IMAGES["val"] and right.float().mean() > 0.9


def test_deit(pack):
    names = run_for("DeiT", pack)
    mix = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=names["args"].nb_classes)
    np.random.seed(0)
    assert_learns(names["data_loader_train"], names["data_loader_val"], mix)
    assert len(names["dataset_val"]) == IMAGES["val"]


def test_torchvision(pack):
    names = run_for("torchvision", pack, mixup_alpha=0.2, cutmix_alpha=1.0)
    assert_learns(names["data_loader"], names["data_loader_test"])
    assert names["train_sampler"] is names["data_loader"].sampler and names["num_classes"] == CLASSES


def test_the_loaders_page(demo_pack, tmp_path, monkeypatch, capsys):
    (tmp_path / "demo.pack").symlink_to(demo_pack)
    monkeypatch.chdir(tmp_path)
    assert run_blocks("loader.md", "The loader", {})["loader"].epoch == 3
    run_blocks("loader.md", "Resuming", {})
    assert capsys.readouterr().out == "[4]\n"
    assert len(run_blocks("loader.md", "Choosing", {})["hold_out"].dataset) == 2
    assert run_blocks("loader.md", "Where a slow run", {})["spent"]["images"] == 6
    assert run_blocks("loader.md", "Your own transform", {})["images"].shape == (2, 3, 224, 224)
    assert run_blocks("loader.md", "Your own targets", {})["loader"].peek()[1].shape == (2, 2)
    assert run_blocks("loader.md", "Changing the recipe", {})["loader"].recipe.image_size == 224
    assert [view.shape[-1] for view in run_blocks("recipe.md", "Several views", {})["crops"]] == [224] * 2 + [96] * 8
    assert run_blocks("recipe.md", "What the views share", {})["for_student"].shape == (2, 3, 160, 160)


def test_the_readmes_training_loop(demo_pack, tmp_path, monkeypatch):
    (tmp_path / "demo.pack").symlink_to(demo_pack)
    monkeypatch.chdir(tmp_path)
    names = run_blocks("../README.md", "A training loop", {})
    assert names["loader"].epoch == 3
    assert [state["step"] for state in names["optimizer"].state.values()] == [9, 9]


def test_progressive_resizing_takes_over_the_epoch(pack):
    small = ForAugLoader(pack, batch_size=BATCH, recipe=Recipe(image_size=16), epochs=3)
    list(small)

    def smaller_batches(pack, batch_size, **options):
        return ForAugLoader(pack, batch_size=batch_size // 64, **options)  # the test pack cannot fill the manual's

    given = {"train": small, "pack": pack, "epochs": 3, "replace": replace, "ForAugLoader": smaller_batches}
    with run_blocks("loader.md", "Changing the batch size", given)["train"] as large:
        assert large.epoch == 1 and large.peek()[0].shape == (2, 3, 224, 224)
