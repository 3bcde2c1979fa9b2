"""The lines that docs/trainers.md gives for each trainer, followed by what that trainer then does with them."""

from argparse import Namespace
from dataclasses import replace

import pytest
import torch
from timm.data import Mixup, resolve_data_config
from timm.loss import LabelSmoothingCrossEntropy, SoftTargetCrossEntropy

from dali_foraug import ForAugLoader, Recipe
from tests.fn.drawn import IMAGES
from tests.fn.manual import run_blocks

BATCH, CLASSES = 16, 3


def run_for(trainer, given=(), **arguments):
    args = Namespace(batch_size=BATCH, epochs=3, seed=42, color_jitter=0.4, **arguments)
    return run_blocks(
        "trainers.md", trainer, {"args": args, "device": torch.device("cpu"), "torch": torch, **dict(given)}
    )


def assert_trains_and_validates(train, val, loss_of):
    losses = [loss_of(images, labels).item() for images, labels in train]
    assert losses == pytest.approx([torch.tensor(CLASSES).log().item()] * len(train))
    assert train.epoch == 2
    assert torch.cat([labels for _, labels in val]).bincount().tolist() == [IMAGES["val"] // CLASSES] * CLASSES


def undecided(images):
    assert images.shape == (BATCH, 3, 32, 32)
    return torch.zeros(BATCH, CLASSES)


@pytest.mark.parametrize("mixup", [0.0, 0.8])
def test_timm(pack, mixup):
    given = {"data_config": resolve_data_config({"img_size": 32}), "model_dtype": None}
    augmentation = {
        "scale": [0.08, 1.0],
        "hflip": 0.5,
        "mixup": mixup,
        "cutmix": 0.0,
        "smoothing": 0.1,
        "aug_repeats": 0,
    }
    names = run_for("timm", given, data_dir=str(pack), channels_last=True, validation_batch_size=None, **augmentation)
    criterion = SoftTargetCrossEntropy() if names["mixup_active"] else LabelSmoothingCrossEntropy(0.1)
    names["dataset_train"].set_epoch(1)
    assert_trains_and_validates(names["loader_train"], names["loader_eval"], lambda x, y: criterion(undecided(x), y))


def test_deit(pack):
    augmentation = {"src": True, "ThreeAugment": True, "repeated_aug": True, "eval_crop_ratio": 0.875}
    names = run_for("DeiT", data_path=str(pack), input_size=32, **augmentation)
    mix = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=names["args"].nb_classes)

    def loss_of(images, labels):
        images, targets = mix(images, labels)
        return SoftTargetCrossEntropy()(undecided(images), targets)

    names["data_loader_train"].sampler.set_epoch(1)
    assert_trains_and_validates(names["data_loader_train"], names["data_loader_val"], loss_of)
    assert len(names["dataset_val"]) == IMAGES["val"]


def test_torchvision(pack):
    sizes = {"train_crop_size": 32, "val_crop_size": 32, "val_resize_size": 36}
    names = run_for("torchvision", data_path=str(pack), mixup_alpha=0.2, cutmix_alpha=1.0, **sizes)
    criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
    names["train_sampler"].set_epoch(1)
    assert_trains_and_validates(
        names["data_loader"], names["data_loader_test"], lambda x, y: criterion(undecided(x), y)
    )
    assert names["num_classes"] == CLASSES


def test_progressive_resizing_takes_over_the_epoch(pack):
    small = ForAugLoader(pack, batch_size=BATCH, recipe=Recipe(image_size=16), epochs=3)
    list(small)

    def smaller_batches(pack, batch_size, **options):
        return ForAugLoader(pack, batch_size=batch_size // 64, **options)  # the test pack cannot fill the manual's

    given = {"train": small, "pack": pack, "epochs": 3, "replace": replace, "ForAugLoader": smaller_batches}
    with run_blocks("trainers.md", "Progressive", given)["train"] as large:
        assert large.epoch == 1 and next(iter(large))[0].shape == (2, 3, 224, 224)
