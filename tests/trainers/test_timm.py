"""The adapter against timm's own `create_dataset` and `create_loader`, on the same photos."""

import inspect
import random
import re
import shutil

import pytest
import timm.data
import torch
from timm.data import FastCollateMixup

from dali_foraug import PackError, Recipe
from dali_foraug.demo import FORNET, ORIGINALS
from dali_foraug.errors import SetupError, UsageError
from dali_foraug.integrations.timm import create_dataset, create_loader
from dali_foraug.pack import write_pack
from dali_foraug.pack.format import WORK_FOLDER_NAME

CPU = {"device": torch.device("cpu"), "num_workers": 0, "persistent_workers": False}
NAMES = {"cat": "n10", "cup": "n9", "person": "N11", "rocket": "a"}  # sorted otherwise by timm than by Python


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    for source in ORIGINALS.glob("*/*"):
        shutil.copytree(source, folder / "photos" / source.parent.name / NAMES[source.name])
    write_pack(folder / "photos", folder / "pack", workers=1)
    return folder


def both(photos, dataset_options=(), **options):
    """Each side's {file: (image, label)} for the validation split."""
    sides = []
    for make_dataset, make_loader, root, ours in (
        (timm.data.create_dataset, timm.data.create_loader, "photos", {}),
        (create_dataset, create_loader, "pack", {"decoder": "builtin"}),
    ):
        dataset = make_dataset("", str(photos / root), **dict(dataset_options))
        loader = make_loader(dataset, batch_size=3, **CPU, **options, **ours)
        samples = [sample for batch in loader for sample in zip(*batch, strict=True)]
        sides.append(dict(zip(dataset.filenames(), samples, strict=True)))
        assert len(dataset) == len(samples)
    return sides


def assert_alike(ours, theirs):
    assert ours.dtype == theirs.dtype and ours.shape == theirs.shape
    assert (ours.float() - theirs.float()).abs().mean() < 0.004  # a quarter of a level. One pixel's shift is over 0.05


@pytest.mark.parametrize(
    "options",
    [
        {"input_size": 64, "use_prefetcher": False},
        {"input_size": (3, 192, 192), "crop_pct": 192 / 236, "interpolation": "bicubic"},
        {"input_size": (3, 40, 56), "crop_pct": 0.95, "mean": (0.5,) * 3, "std": (0.3,) * 3},
        {"input_size": (3, 56, 40), "crop_mode": "squash", "crop_pct": 0.9, "use_prefetcher": False, "fp16": True},
        {"input_size": (3, 32, 32), "img_dtype": torch.float16},
    ],
)
def test_evaluation_gives_timms_images_and_labels(photos, options):
    theirs, ours = both(photos, **options)
    assert ours.keys() == theirs.keys()
    for name, (image, label) in theirs.items():
        assert ours[name][1] == label
        assert_alike(ours[name][0], image)


@pytest.mark.parametrize("class_map", ["lines.txt", {"a": 5, "n10": 0, "n9": 0, "absent": 1}])
def test_labels_follow_the_class_map(photos, class_map, caplog):
    caplog.set_level("INFO", "dali_foraug")
    if class_map == "lines.txt":
        (class_map := photos / class_map).write_text("n9\nabsent\na\nn10\n")
    given = class_map if isinstance(class_map, dict) else str(class_map)
    theirs, ours = both(photos, {"class_map": given}, input_size=(3, 8, 8))
    assert {name: label for name, (_, label) in ours.items()} == {name: label for name, (_, label) in theirs.items()}
    assert "leaves out the images of 'N11'" in caplog.text


@pytest.mark.parametrize("input_size", [40, (3, 40, 56)])
def test_no_aug_gives_timms_images(demo_pack, input_size):
    options = {
        "is_training": True,
        "no_aug": True,
        "use_prefetcher": False,
        "auto_augment": "rand-m9",
        "re_prob": 1.0,
        "interpolation": "random",
    }
    theirs = timm.data.create_loader(
        timm.data.create_dataset("", str(ORIGINALS), "val"), input_size, 4, **options, **CPU
    )
    ours = create_loader(create_dataset("", demo_pack, "val"), input_size, 4, **options, **CPU)
    (our_images, our_labels), (their_images, their_labels) = next(iter(ours)), next(iter(theirs))
    assert_alike(our_images[our_labels.argsort()], their_images[their_labels.argsort()])


def training_loader(pack, dataset_options=(), **options):
    dataset = create_dataset("", pack, "train", **dict(dataset_options))
    defaults = {"input_size": 16, "batch_size": 4, "is_training": True, "epochs": 3, "decoder": "builtin"}
    return create_loader(dataset, **defaults | CPU | options)


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({}, {"color_jitter": 0.4}),
        ({"color_jitter": (0.2, 0.2, 0.2)}, {"color_jitter": 0.2}),
        ({"color_jitter": [0.4, 0.3, 0.2]}, {"color_jitter": (0.4, 0.3, 0.2, 0)}),
        ({"color_jitter": (0.4, 0.4, 0.2, 0.1)}, {"color_jitter": (0.4, 0.4, 0.2, 0.1)}),
        ({"auto_augment": "rand-m7-mstd0.5-inc1"}, {"auto_augment": "rand-m7-mstd0.5-inc1"}),
        ({"color_jitter_prob": 0}, {"color_jitter": 0.4, "color_jitter_prob": 0}),
        (  # a policy takes the jitter's place, and leaves these
            {"auto_augment": "rand", "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5},
            {"auto_augment": "rand", "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5},
        ),
        ({"auto_augment": "3a", "color_jitter": 0.3}, {"auto_augment": "3a", "color_jitter": 0.3}),
        (
            {"re_prob": 0.25, "re_mode": "pixel", "re_count": 2, "color_jitter": None, "num_aug_repeats": 3.0},
            {"erase": 0.25, "erase_mode": "pixel", "erase_count": 2, "repeats": 3},
        ),
        (
            {
                "scale": [0.2, 0.9],
                "ratio": [0.5, 1],
                "hflip": 0,
                "vflip": 0.3,
                "color_jitter": 0,
                "train_crop_mode": "rrc",
            },
            {"crop_scale": (0.2, 0.9), "crop_ratio": (0.5, 1), "flip": 0, "vertical_flip": 0.3},
        ),
        (
            {"collate_fn": FastCollateMixup(0.1, 1.0, None, 0.7, 0.2, label_smoothing=0.05), "color_jitter": 0},
            {"mixup": 0.1, "cutmix": 1, "mixup_prob": 0.7, "mixup_switch_prob": 0.2, "label_smoothing": 0.05},
        ),
        (
            {"recipe": Recipe(original_prob=0.2, bates=2), "interpolation": "random", "color_jitter": 0},
            {"original_prob": 0.2, "bates": 2, "interpolation": "random"},
        ),
    ],
)
def test_training_keywords_become_the_recipe(pack, options, fields):
    plain = {"image_size": 16, "three_augment": False, "color_jitter": 0, "interpolation": "bilinear"}
    assert training_loader(pack, **options).recipe == Recipe(**plain | {"erase_mode": "const"} | fields)


def test_soft_labels_are_timms_at_the_heads_width(pack):
    mixer = FastCollateMixup(prob=0.0, label_smoothing=0.1, num_classes=10)
    (_, soft), (_, hard) = (next(iter(training_loader(pack, collate_fn=each))) for each in (mixer, None))
    torch.testing.assert_close(soft, timm.data.mixup.mixup_target(hard, 10, smoothing=0.1))


def test_one_process_of_a_launch_that_is_not_distributed_gets_everything(pack, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert [len(training_loader(pack, distributed=each)) for each in (False, True)] == [24, 12]


# Each of these has a test above, or changes no data.
TESTED = {"dataset", "input_size", "batch_size", "is_training", "no_aug", "distributed", "collate_fn", "crop_pct"}
TESTED |= {"crop_mode", "use_prefetcher", "device", "train_crop_mode", "root", "split", "class_map", "kwargs"}
NO_DATA = {"num_workers", "pin_memory", "use_multi_epochs_loader", "persistent_workers", "worker_seeding"}
NO_DATA |= {"batch_choice_seed"}
OTHER_VALUES = {"re_mode": "pixel", "auto_augment": "rand", "interpolation": "bicubic", "img_dtype": torch.bfloat16}
OTHER_VALUES |= {"mean": (0, 0, 0), "std": (1, 1, 1), "scale": (0.5, 1), "ratio": (1, 1), "re_count": 3, "seed": 1}
OTHER_VALUES |= {"num_aug_repeats": 2, "fp16": True, "grayscale_prob": 1, "gaussian_blur_prob": 1}


@pytest.mark.parametrize("function", [timm.data.create_dataset, timm.data.create_loader])
def test_each_of_timms_keywords_changes_the_batches_or_is_refused_by_name(pack, function):
    def first_batch(**options):
        if function is timm.data.create_dataset:
            return next(
                iter(create_loader(create_dataset(**{"name": "", "root": pack} | options), 16, 4, True, epochs=3))
            )
        return next(iter(training_loader(pack, **{"re_prob": 1.0} | options)))

    plain = first_batch()[0]
    for keyword in sorted(inspect.signature(function).parameters.keys() - TESTED - NO_DATA):
        value = False if keyword == "search_split" else OTHER_VALUES.get(keyword, 0.125)
        try:
            images = first_batch(**{keyword: value})[0]
        except UsageError as error:
            assert re.search(rf"--[a-z-]+ \(timm's {keyword}=0.125", str(error))
        except PackError as error:
            assert keyword == "search_split" and "no split 'validation'" in str(error)
        else:
            assert images.dtype != plain.dtype or not torch.equal(images, plain), keyword


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"auto_augment": "v0"}, "--aa .timm's auto_augment='v0'.*'rand-m9"),
        ({"re_mode": "mean"}, "--remode .*='mean'.. Give one of 'const'"),
        ({"interpolation": "lanczos"}, "--train-interpolation .*='lanczos'"),
        ({"is_training": False, "interpolation": "lanczos"}, "--interpolation .*='lanczos'"),
        ({"color_jitter": (0.4, 0.4, 0.4, 0.6)}, "--color-jitter "),
        ({"num_aug_repeats": 1.5}, "--aug-repeats .*=1.5"),
        ({"batch_size": 100}, "--batch-size .* only 99 images"),
        ({"input_size": (1, 16, 16)}, "--in-chans .*3 channels"),
        ({"train_crop_mode": "rkrc"}, "--train-crop-mode .*='rkrc'"),
        ({"is_training": False, "crop_mode": "border"}, "--crop-mode .*='border'"),
        ({"is_training": False, "crop_pct": 1.15}, "--crop-pct.*=1.15.* does not pad"),
        ({"collate_fn": list}, "honour timm's collate_fn"),
        ({"collate_fn": FastCollateMixup(mode="elem")}, "--mixup-mode .*='elem'.*--no-prefetcher"),
        ({"collate_fn": FastCollateMixup(cutmix_minmax=(0.2, 0.8))}, "--cutmix-minmax "),
        ({"collate_fn": FastCollateMixup(prob=2)}, "--mixup-prob "),
        ({"collate_fn": FastCollateMixup(num_classes=2)}, "--num-classes .*=2.*has 3 labels"),
        ({"recipe": Recipe(flip=0.1)}, "flip=0.1, but the script's flags decide"),
        ({"epochs": None}, "Pass epochs="),
        ({"dataset_options": {"input_key": ".png"}}, "--input-key .*='.png'"),
        ({"dataset_options": {"class_map": {"green": 0}}}, "--class-map names no class.*'blue'"),
    ],
)
def test_refusals(pack, options, message):
    with pytest.raises(UsageError, match=message):
        training_loader(pack, **options)


def test_timms_own_wrappers_and_transforms_are_refused_by_their_flags(pack):
    dataset = create_dataset("", pack, "train")
    with pytest.raises(UsageError, match="--aug-splits"):
        create_loader(timm.data.AugMixDataset(dataset, 2), 16, 4, True, num_aug_splits=2, **CPU)
    with pytest.raises(UsageError, match="inside Subset"):
        create_loader(torch.utils.data.Subset(dataset, [0]), 16, 4, **CPU)
    with pytest.raises(UsageError, match=r"--naflex-loader.*Leave it out"):
        timm.data.create_loader(dataset, 16, 4, **CPU)


@pytest.mark.parametrize("name", ["target_transform", "class_to_idx"])
def test_an_assignment_to_a_packs_dataset_is_refused(pack, name):
    with pytest.raises(AttributeError, match=f"{name}.*class_map="):
        setattr(create_dataset("", pack, "train"), name, {})


@pytest.mark.parametrize("repeats", [0, 3])
def test_an_epoch_of_fewer_than_256_images_is_padded_among_the_ranks(pack, monkeypatch, repeats):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = training_loader(pack, distributed=True, num_aug_repeats=repeats)
    assert (len(loader.dataset), loader.epoch_size) == (99, 100)


def test_the_loaders_dataset_names_the_files_that_it_serves(photos):
    theirs = timm.data.create_dataset("", str(photos / "photos"))
    label_of = {name: label for name, (_, label) in zip(theirs.filenames(), theirs, strict=True)}
    loader = create_loader(create_dataset("", photos / "pack"), 8, 4, subset=[1, 3], **CPU)
    names = loader.dataset.filenames()
    assert [label_of[name] for name in names] == next(iter(loader))[1].tolist()
    assert loader.dataset.filenames(basename=True) == [name.split("/")[1] for name in names]


def test_a_folder_that_is_no_pack_goes_to_timms_own_loader(photos, caplog):
    def first_batch(make_dataset, make_loader, **ours):
        torch.manual_seed(0)
        random.seed(0)
        dataset = make_dataset("", root=str(photos / "photos"), split="train", is_training=True)
        return next(iter(make_loader(dataset, (3, 16, 16), 4, is_training=True, **CPU, **ours)))

    caplog.set_level("INFO", "dali_foraug")
    ours = first_batch(create_dataset, create_loader, epochs=3, recipe=Recipe(bates=2))
    assert all(map(torch.equal, ours, first_batch(timm.data.create_dataset, timm.data.create_loader)))
    assert "timm's own loader serves it, without ForAug and without recipe=" in caplog.text
    with pytest.raises(UsageError, match="subset= needs a pack"):
        first_batch(create_dataset, create_loader, subset=[0, 1, 2, 3])


def test_what_was_meant_as_a_pack_does_not_go_to_timm(photos, tmp_path):
    shutil.copytree(photos / "pack", tmp_path / "partial", ignore=shutil.ignore_patterns("*.json"))
    (tmp_path / "unfinished" / WORK_FOLDER_NAME).mkdir(parents=True)
    causes = {"partial": "is missing", "unfinished": "unfinished pack", "typo": "does not exist", FORNET: "ForNet's"}
    for root, cause in causes.items():
        with pytest.raises(PackError, match=cause):
            create_dataset("", tmp_path / root)


def test_an_old_timm_is_refused_by_its_version(pack, monkeypatch):
    monkeypatch.setattr(timm, "__version__", "0.9.8")
    with pytest.raises(SetupError, match=r"timm 0\.9\.8 .*timm>=0\.9\.16"):
        create_dataset("", pack)


def test_the_datasets_set_epoch_reaches_its_loader(pack):
    """On one device, train.py up to 1.0.28 names a resumed epoch in no other way."""
    dataset = create_dataset("", pack, "train")
    loader = create_loader(dataset, 16, 4, is_training=True, epochs=3, **CPU)
    dataset.set_epoch(2)
    (wanted := training_loader(pack)).set_epoch(2)
    torch.testing.assert_close(next(iter(loader)), wanted.peek(), rtol=0, atol=0)
    assert loader.epoch == 2
