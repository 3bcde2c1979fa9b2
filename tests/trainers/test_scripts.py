"""`create_loaders` against the transforms and samplers that DeiT's and torchvision's scripts build."""

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data.distributed_sampler import RepeatAugSampler
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.models import get_weight

from dali_foraug import Recipe
from dali_foraug.demo import ORIGINALS
from dali_foraug.errors import UsageError
from dali_foraug.integrations import deit, torchvision
from dali_foraug.pack import write_pack
from tests.trainers.script_flags import args_of

ADAPTERS = {"DeiT": deit, "torchvision": torchvision}
MANY, FEW = 301, 20  # repeated augmentation needs 256 images
BILINEAR, BICUBIC = transforms.InterpolationMode.BILINEAR, transforms.InterpolationMode.BICUBIC


def loaders(script, pack, options=(), **flags):
    return ADAPTERS[script].create_loaders(args_of(script, pack, **flags), **{"decoder": "builtin", **dict(options)})


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    for split, count in {"train": MANY, "val": FEW}.items():
        for number in range(count):
            path = folder / "photos" / split / ("n10", "n9", "N11", "a")[number % 4] / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (16, 16)).save(path)
    write_pack(folder / "photos", folder / "pack", workers=1)
    return folder


def launch_as(monkeypatch, rank, ranks):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(ranks))


def centre_crop(resize, crop, interpolation):
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    resized = transforms.Resize(resize, interpolation)
    return transforms.Compose([resized, transforms.CenterCrop(crop), transforms.ToTensor(), normalise])


@pytest.mark.parametrize(
    ("script", "flags", "transform"),
    [
        ("torchvision", {}, centre_crop(46, 40, BILINEAR)),
        ("torchvision", {"weights": "ResNet50_Weights.IMAGENET1K_V2"}, centre_crop(46, 40, BILINEAR)),
        (
            "torchvision",
            {"val_crop_size": 192, "val_resize_size": 236, "interpolation": "bicubic"},
            centre_crop(236, 192, BICUBIC),
        ),
        *(
            ("torchvision", {"weights": name, "test_only": True}, get_weight(name).transforms())
            for name in ("EfficientNet_B1_Weights.IMAGENET1K_V2", "EfficientNet_V2_L_Weights.IMAGENET1K_V1")
        ),
        ("DeiT", {"train_interpolation": "bilinear"}, centre_crop(45, 40, BICUBIC)),
        ("DeiT", {"input_size": 64, "eval_crop_ratio": 1.0}, centre_crop(64, 64, BICUBIC)),
    ],
)
def test_validation_gives_the_scripts_images_and_labels(demo_pack, script, flags, transform):
    (images, labels), *rest = loaders(script, demo_pack, batch_size=4, **flags)[1]
    their_images, their_labels = next(iter(DataLoader(ImageFolder(ORIGINALS / "val", transform), 4)))
    assert not rest and torch.equal(labels, their_labels)
    assert (images - their_images).abs().mean() < 0.004  # a quarter of a level


def test_labels_are_imagefolders(photos):
    theirs = ImageFolder(photos / "photos" / "train").class_to_idx
    assert [each.dataset.class_to_idx for each in loaders("torchvision", photos / "pack")] == [theirs] * 2


PLAIN = {"image_size": 40, "three_augment": False, "color_jitter": 0}
TORCHVISION = PLAIN | {"interpolation": "bilinear", "erase_mode": "const"}
DEIT = PLAIN | {"auto_augment": "rand-m9-mstd0.5-inc1", "erase": 0.25}


@pytest.mark.parametrize(
    ("script", "flags", "fields"),
    [
        ("torchvision", {}, TORCHVISION),
        ("torchvision", {"ra_sampler": True}, TORCHVISION),
        ("torchvision", {"ra_sampler": True, "ra_reps": 4, "distributed": True}, TORCHVISION | {"repeats": 4}),
        (
            "torchvision",
            {"auto_augment": "ta_wide", "random_erase": 0.1, "interpolation": "bicubic", "train_crop_size": 24},
            TORCHVISION | {"auto_augment": "ta_wide", "erase": 0.1, "interpolation": "bicubic", "image_size": 24},
        ),
        (
            "torchvision",
            {"mixup_alpha": 0.2, "cutmix_alpha": 1.0, "label_smoothing": 0.1},
            TORCHVISION | {"mixup": 0.2, "cutmix": 1},
        ),
        ("DeiT", {"src": True, "mixup": 0.8}, DEIT),  # --src needs --ThreeAugment
        ("DeiT", {"distributed": True}, DEIT | {"repeats": 3}),
        ("DeiT", {"distributed": True, "repeated_aug": False}, DEIT),
        ("DeiT", {"aa": "", "reprob": 0}, PLAIN | {"color_jitter": 0.3}),
        (
            "DeiT",
            {"aa": "3a", "remode": "Rand", "recount": 2, "train_interpolation": "random"},
            DEIT
            | {"auto_augment": "3a", "color_jitter": 0.3, "erase_mode": "rand", "erase_count": 2}
            | {"interpolation": "random"},
        ),
        ("DeiT", {"ThreeAugment": True, "train_interpolation": "bilinear"}, {"image_size": 40}),
        (
            "DeiT",
            {"ThreeAugment": True, "src": True, "color_jitter": None},
            {"image_size": 40, "crop": "simple", "color_jitter": 0},
        ),
    ],
)
def test_training_flags_become_the_recipe(photos, script, flags, fields):
    assert loaders(script, photos / "pack", **flags)[0].recipe == Recipe(**fields)


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("script", ADAPTERS)
def test_each_rank_gets_the_scripts_batch_sizes(photos, monkeypatch, script, repeated, ranks):
    flags = {"distributed": True, "ra_sampler": repeated, "repeated_aug": repeated, "batch_size": 50}
    for rank in {0, ranks - 1}:
        launch_as(monkeypatch, rank, ranks)
        sampler = (RepeatAugSampler if repeated else DistributedSampler)(range(MANY), ranks, rank)
        theirs = DataLoader(range(MANY), 50, sampler=sampler, drop_last=script == "DeiT")
        ours = loaders(script, photos / "pack", **flags)[0]
        assert len(ours) == len(theirs)
        assert [len(labels) for _, labels in ours] == [len(batch) for batch in theirs]


@pytest.mark.parametrize(
    ("script", "flags", "images", "batch_size"),
    [("torchvision", {}, FEW // 2, 16), ("DeiT", {}, FEW, 24), ("DeiT", {"dist_eval": True}, FEW // 2, 24)],
)
def test_validation_is_shared_among_the_ranks_as_in_the_script(photos, monkeypatch, script, flags, images, batch_size):
    launch_as(monkeypatch, 1, 2)
    val = loaders(script, photos / "pack", distributed=True, **flags)[1]
    assert sum(len(labels) for _, labels in val) == images and val.batch_size == batch_size


@pytest.mark.parametrize("script", ADAPTERS)
def test_a_resumed_run_that_never_calls_set_epoch_goes_on_with_the_same_samples(pack, script):
    def epoch_of(loader):
        return torch.cat([images for images, _ in loader])

    whole = loaders(script, pack)[0]
    epochs = [epoch_of(whole) for _ in range(3)]
    args = args_of(script, pack)
    resumed = ADAPTERS[script].create_loaders(args, decoder="builtin")[0]
    args.start_epoch = 1  # the scripts read their checkpoint after they have built the loaders
    assert all(torch.equal(epoch_of(resumed), each) for each in epochs[1:])
    assert not torch.equal(epochs[0], epochs[1])


def test_keywords_reach_their_loaders(pack):
    options = {"recipe": Recipe(original_prob=1), "subset": np.arange(40), "channels_last": True, "num_threads": 2}
    train, val = loaders("DeiT", pack, options, seed=7)
    assert (train.recipe.original_prob, train.seed, len(train), len(val.dataset)) == (1, 7, 2, 21)
    for loader in train, val:
        assert loader.num_threads == 2 and loader.peek()[0].is_contiguous(memory_format=torch.channels_last)
    train = loaders("torchvision", pack, {"seed": 5}, workers=3)[0]
    assert (train.seed, train.num_threads) == (5, 3)


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        *(("torchvision", {"auto_augment": each}, f"--auto-augment {each}. Give ta_wide") for each in ("ra", "augmix")),
        ("torchvision", {"interpolation": "nearest"}, "--interpolation nearest. Give bilinear or bicubic"),
        ("torchvision", {"backend": "tensor"}, "--backend tensor"),
        ("torchvision", {"random_erase": 2}, "--random-erase 2. Give a number of at least 0 and at most 1"),
        ("torchvision", {"val_resize_size": 32}, "--val-resize-size 32. .* does not pad"),
        ("torchvision", {"ra_sampler": True, "distributed": True}, "--ra-sampler. .* there are 99"),
        ("torchvision", {"options": {"recipe": Recipe(flip=0.1)}}, "flip=0.1, but the script's flags decide"),
        ("torchvision", {"options": {"drop_last": True}}, "takes no drop_last="),
        ("DeiT", {"aa": "v0"}, "--aa v0. Give '3a', or 'rand'"),
        ("DeiT", {"remode": "mean"}, "--remode mean"),
        ("DeiT", {"train_interpolation": "lanczos"}, "--train-interpolation lanczos"),
        ("DeiT", {"ThreeAugment": True, "color_jitter": 2}, "--color-jitter 2"),
        ("DeiT", {"input_size": 32}, "--input-size 32"),
        ("DeiT", {"data_set": "INAT"}, "--data-set INAT"),
        ("DeiT", {"eval_crop_ratio": 1.15}, "--eval-crop-ratio 1.15. .* does not pad"),
        ("DeiT", {"distributed": True}, "--no-repeated-aug. .* there are 99"),
        ("DeiT", {"batch_size": 100}, "--batch-size 100. An epoch has only 99"),
    ],
)
def test_refusals_name_the_flag(pack, script, flags, message):
    with pytest.raises(UsageError, match=message):
        loaders(script, pack, **flags)


def test_another_scripts_args_are_refused(pack):
    with pytest.raises(UsageError, match=r"args has no data_set, input_size.*DeiT's main.py"):
        deit.create_loaders(args_of("torchvision", pack))
