"""The lines that docs/trainers.md gives for each trainer, followed by what that trainer then does with them."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest
import torch
from timm.data import Mixup

from dali_foraug import ForAugLoader, Recipe
from tests.fn.drawn import IMAGES
from tests.fn.manual import run_blocks

BATCH, CLASSES = 16, 3
DEIT_DEFAULTS = {
    **{"aa": "rand-m9-mstd0.5-inc1", "train_interpolation": "bicubic", "color_jitter": 0.3, "eval_crop_ratio": 0.875},
    **{"reprob": 0.25, "remode": "pixel", "recount": 1, "repeated_aug": True, "ThreeAugment": False, "src": False},
}


def run_for(trainer, given=(), **arguments):
    args = Namespace(batch_size=BATCH, epochs=3, seed=42, **arguments)
    return run_blocks(
        "trainers.md", trainer, {"args": args, "device": torch.device("cpu"), "torch": torch, **dict(given)}
    )


def run_deit(pack, **changes):
    arguments = {**DEIT_DEFAULTS, "data_path": str(pack), "input_size": 40, "distributed": False, **changes}
    return run_for("DeiT", {"utils": Namespace(get_world_size=lambda: 1)}, **arguments)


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
    names = run_deit(pack)
    mix = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=names["args"].nb_classes)
    np.random.seed(0)
    assert_learns(names["data_loader_train"], names["data_loader_val"], mix)
    assert len(names["dataset_val"]) == IMAGES["val"]


@pytest.mark.parametrize(
    ("flags", "recipe"),
    [
        ({"src": True}, Recipe.deit(mixup=0, cutmix=0, label_smoothing=0, repeats=1)),  # --src needs --ThreeAugment
        ({"aa": "", "reprob": 0}, Recipe(three_augment=False)),
        ({"ThreeAugment": True, "src": True, "distributed": True, "repeated_aug": False}, Recipe(crop="simple")),
    ],
)
def test_deits_flags_become_the_recipe(pack, flags, recipe):
    assert run_deit(pack, **flags)["data_loader_train"].recipe == replace(recipe, image_size=40)


def test_torchvision(pack):
    sizes = {"train_crop_size": 32, "val_crop_size": 32, "val_resize_size": 36}
    names = run_for("torchvision", data_path=str(pack), mixup_alpha=0.2, cutmix_alpha=1.0, **sizes)
    assert_learns(names["data_loader"], names["data_loader_test"])
    assert names["train_sampler"] is names["data_loader"].sampler and names["num_classes"] == CLASSES


def test_progressive_resizing_takes_over_the_epoch(pack):
    small = ForAugLoader(pack, batch_size=BATCH, recipe=Recipe(image_size=16), epochs=3)
    list(small)

    def smaller_batches(pack, batch_size, **options):
        return ForAugLoader(pack, batch_size=batch_size // 64, **options)  # the test pack cannot fill the manual's

    given = {"train": small, "pack": pack, "epochs": 3, "replace": replace, "ForAugLoader": smaller_batches}
    with run_blocks("trainers.md", "Progressive", given)["train"] as large:
        assert large.epoch == 1 and large.peek()[0].shape == (2, 3, 224, 224)
