"""--train-img-sizes against timm's own loader, and against loaders of one size."""

from dataclasses import replace

import pytest
import timm.data
import torch
from PIL import Image
from timm.data import FastCollateMixup

from dali_foraug.errors import UsageError
from tests.fn.drawn import IMAGES
from tests.trainers.test_timm import CPU, training_loader

pytestmark = pytest.mark.skipif(not hasattr(timm.data, "ScheduledBatchSampler"), reason="this timm has no schedules")
SIZES = {"input_size_choices": [8, (24, 12), (3, 20, 20)]}
PROGRESSIVE = {"batch_choice_schedule": "progressive", "batch_schedule_epochs": 3}


class Blank(torch.utils.data.Dataset):
    def __len__(self):
        return IMAGES["train"]

    def __getitem__(self, _):
        image = Image.new("RGB", (8, 8))
        return self.transform(image) if self.transform else image, 0


def assert_same(ours, wanted):
    torch.testing.assert_close(ours, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_choice_weights": [3, 0, 1], "batch_choice_seed": 42, "batch_size_choices": [6, 6, 6]},
        PROGRESSIVE | {"batch_schedule_spread": 0.3, "batch_schedule_random_mix": 0.2},
        {"num_batches": 30},
        PROGRESSIVE | {"num_batches": 5, "distributed": True},
        {"distributed": True, "batch_size": 5},
    ],
)
def test_each_batch_has_the_shape_that_timms_loader_gives_it(pack, monkeypatch, options):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name, value in {"get_rank": 1, "get_world_size": 2}.items():  # for timm's sampler
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    options = {"input_size": 16, "batch_size": 4, "use_prefetcher": False} | SIZES | options
    sides = []
    for loader in (
        timm.data.create_loader(Blank(), is_training=True, **options, **CPU),
        training_loader(pack, **options),
    ):
        sampler = loader.batch_sampler
        sides.append([len(loader), len(sampler), sampler.average_batch_size, sampler.batch_sizes])
        for epoch in 2, 0, 1:
            sampler.set_epoch(epoch)
            sides[-1].append([images.shape for images, _ in loader])
    assert sides[0] == sides[1]


@pytest.mark.parametrize("options", [{"decoder": "dali"}, {"transform": lambda images: 1 - images}, {"no_aug": True}])
def test_a_batch_is_that_of_a_loader_of_its_size(pack, options):
    mixer = FastCollateMixup(0.2, 1.0, num_classes=3)
    options = {"collate_fn": mixer, "re_prob": 0.5, "auto_augment": "rand-m9"} | options
    plain = {size: list(training_loader(pack, input_size=size, **options)) for size in [(8, 8), (24, 12), (20, 20)]}
    batches = list(training_loader(pack, **SIZES, **options))
    assert {images.shape[2:] for images, _ in batches} == plain.keys()
    assert_same(batches, [plain[images.shape[2:]][step] for step, (images, _) in enumerate(batches)])


def test_no_batch_is_made_twice_and_a_state_resumes_with_the_same_sizes_under_a_later_recipe(pack):
    loader, batches = training_loader(pack, **SIZES, **PROGRESSIVE), []
    first = [images.shape for _ in range(2) for images, _ in loader]
    assert loader.stats()["batches_made"] <= len(first) + 2
    loader.set_epoch(0)
    loader.set_recipe(replace(loader.recipe, flip=1))
    for _ in range(2):
        for batch in loader:
            batches.append(batch)
            if len(batches) == 7:
                state = loader.state_dict()
    assert [images.shape for images, _ in batches] == first
    resumed = training_loader(pack, **SIZES, **PROGRESSIVE)
    resumed.load_state_dict(state)
    assert_same([*resumed, *resumed], batches[7:])
    with pytest.raises(UsageError, match=r"--train-img-sizes .* decides.*image_size at"):
        loader.set_recipe(replace(loader.recipe, image_size=32))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size_choices": [8, 4, 4]}, "--train-batch-sizes .*give --batch-size"),
        ({"batch_size_choices": [4, 4]}, "--train-batch-sizes "),
        ({"batch_size_choices": [100] * 3}, "--train-batch-sizes .* only 99 images"),
        ({"batch_choice_weights": [1, 1]}, "--train-size-.* same length"),
        ({"num_batches": 0}, "--train-batches-per-epoch "),
        ({"is_training": False}, "--train-img-sizes .*is_training"),
        *(({"input_size_choices": sizes}, "--train-img-sizes ") for sizes in ([], [0], [(1, 8, 8)])),
    ],
)
def test_refusals(pack, options, message):
    with pytest.raises(UsageError, match=message):
        training_loader(pack, **SIZES | options)
