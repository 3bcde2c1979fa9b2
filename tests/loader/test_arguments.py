"""Whatever is passed either works, or gets a ForAugError that names it."""

import inspect
import math
import resource
from dataclasses import fields

import numpy as np
import psutil
import pytest
import torch
from nvidia import dali
from PIL import Image

from dali_foraug import ForAugError, ForAugLoader, Recipe, fn
from dali_foraug.pack import write_pack

JUNK = ["False", "", b"x", -1.5, math.nan, 2**70, True, [[1], "a"], {1: 2}, {"a"}, np.ones((2, 2)), object(), ...]


def refusals(name, call):
    """Each junk value that `call` refuses. It fails the test if one gets another error, or a message without `name`."""
    refused = []
    for value in JUNK:
        try:
            call(value)
        except ForAugError as error:
            assert name in str(error), (value, error)
            refused.append(value)
    return refused


@pytest.mark.parametrize("name", inspect.signature(ForAugLoader).parameters)
def test_junk_in_the_loaders_arguments(small, seekable_pack, name):
    def first_batch(value):
        with small(
            **{"pack": seekable_pack, "decoder": "dali" if "options" in name else "builtin", name: value}
        ) as loader:
            next(iter(loader))

    assert len(refusals(name, first_batch)) >= len(JUNK) - 1


@pytest.mark.parametrize("name", inspect.signature(fn.reader).parameters)
def test_junk_in_the_readers_arguments(seekable_pack, name):
    def first_batch(value):
        with (pipeline := dali.Pipeline(2, 1, None)):
            pipeline.set_outputs(*fn.reader(**{"pack": seekable_pack, "epochs": 2, name: value}))
        pipeline.run()

    assert len(refusals(name, first_batch)) >= len(JUNK) - 1


@pytest.mark.parametrize("name", [each.name for each in fields(Recipe)])
def test_junk_in_a_recipe(small, seekable_pack, name):
    def first_batch(value):
        with small(seekable_pack, decoder="builtin", recipe=Recipe(**{"image_size": 8, name: value})) as loader:
            next(iter(loader))

    assert len(refusals(name, first_batch)) >= len(JUNK) - 1


@pytest.mark.parametrize(
    "name", ["version", "epoch", "position", "pack", "split", "training", "seed", "recipe", "subset"]
)
def test_junk_in_a_state(small, seekable_pack, name):
    loader = small(seekable_pack, decoder="builtin")
    state = loader.state_dict()

    def first_batch(value):
        loader.load_state_dict({**state, name: value})
        next(iter(loader))

    assert len(refusals(name, first_batch)) >= len(JUNK) - 1
    assert len(refusals("state", loader.load_state_dict)) == len(JUNK)
    assert len(refusals("epoch", loader.set_epoch)) == len(JUNK)
    assert len(refusals("strict", lambda value: loader.load_state_dict(state, strict=value))) == len(JUNK) - 1


@pytest.mark.parametrize(
    "yes, no", [(1, 0), (np.True_, np.False_), (np.int64(1), np.int64(0)), torch.tensor([True, False])]
)
def test_numbers_and_numpys_booleans_are_flags(small, yes, no):
    recipe = Recipe.evaluation(image_size=16, original_prob=0, three_augment=no)
    loader = small(training=no, drop_last=yes, channels_last=yes, recipe=recipe)
    assert (loader.drop_last, loader.state_dict()["training"], loader.recipe.three_augment) == (True, False, False)
    assert next(iter(loader))[0].is_contiguous(memory_format=torch.channels_last)


def test_a_std_for_levels_up_to_255_is_refused():
    with pytest.raises(ForAugError, match=r"std=.*divide it by 255"):
        Recipe(std=(58.4, 57.1, 57.4))
    assert Recipe(mean=(0, 0, 0), std=[1 / 255] * 3).std[0] == 1 / 255


@pytest.fixture(scope="module")
def large_photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    (folder / "val/a").mkdir(parents=True)
    Image.new("RGB", (3000, 3000), "teal").save(folder / "val/a/0.jpg")
    for number in range(1, 16):
        (folder / f"val/a/{number}.jpg").hardlink_to(folder / "val/a/0.jpg")
    return write_pack(folder / "val", folder / "pack", workers=1).path


@pytest.fixture
def little_memory():
    """Call it to leave this process 350 MB more of address space."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    yield lambda: resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 350_000_000, before[1]))
    resource.setrlimit(resource.RLIMIT_AS, before)


def test_whole_jpegs_count_where_dali_decodes_them(small, large_photos, little_memory, monkeypatch):
    options = {"split": "val", "recipe": Recipe.evaluation(crop_pct=0.25), "batch_size": 16, "num_threads": 1}
    options["decoder"] = "dali"
    little_memory()
    small(large_photos, **options)
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    with pytest.raises(MemoryError, match=r"needs 0\.4 GB"):
        small(large_photos, **options)


def test_batches_that_cannot_fit_are_refused_before_any_is_read(small, large_photos, little_memory):
    options = {"split": "val", "recipe": None, "batch_size": 16, "num_threads": 1, "decoder": "dali"}
    little_memory()
    message = r"batch of 16 .* needs 0\.4 GB of memory.*smaller batch_size.*builtin"
    with pytest.raises(ForAugError, match=message):
        small(large_photos, **options)
    with pytest.raises(MemoryError, match=message), dali.Pipeline(16, 1, None):
        fn.reader(large_photos, split="val")


@pytest.mark.slow
def test_running_out_of_memory_later_says_so(small, large_photos, little_memory):
    options = {"split": "val", "recipe": None, "batch_size": 16, "num_threads": 1}
    loader = small(large_photos, decoder="dali", **options)
    little_memory()
    with pytest.raises(MemoryError, match=r"ran out of memory.*smaller batch_size") as caught:
        next(iter(loader))
    assert "doctor" not in str(caught.value)


def test_a_refusal_stays_short_whatever_it_quotes(small):
    spared = Recipe(per_class={f"class {number}": {"original_prob": 1} for number in range(1000)})
    state = small().state_dict()
    for refused in [
        lambda: small(recipe=None, views=[Recipe()] * 65),
        lambda: small(recipe=None, views=[Recipe(), spared], views_share="scene"),
        lambda: small(batch_size=list(range(9999))),
        lambda: small().load_state_dict(state | {"recipe": state["recipe"] | {"per_class": spared.per_class}}),
    ]:
        with pytest.raises(ForAugError) as caught:
            refused()
        assert len(str(caught.value)) < 500


def test_batches_that_cannot_fit_in_memory_are_refused_when_their_recipe_is_given(small, seekable_pack):
    options = {"batch_size": 4096, "epoch_size": 4096, "decoder": "builtin", "recipe": None, "dtype": torch.float32}
    too_large, message = [Recipe(image_size=4096)] * 64, r"a batch of 4096 with 64 views needs 52776\.6 GB.*image_size"
    with pytest.raises(MemoryError, match=message):
        small(seekable_pack, views=too_large, **options)
    loader = small(seekable_pack, views=(tiny := [Recipe(image_size=8)]), **options)
    with pytest.raises(MemoryError, match=message):
        loader.set_recipe(too_large)
    assert loader.views == tiny


@pytest.mark.parametrize("place", [{"split": "val"}, {"training": False}])
@pytest.mark.parametrize(
    ("recipe", "named"),
    [
        (Recipe(image_size=16), "original_prob='cosine', crop='random-resized', flip=0.5, three_augment=True, color_"),
        (Recipe(original_prob=1, crop="center", flip=0), "has three_augment=True, color_jitter=0.3,"),
        (Recipe(original_prob=0, three_augment=False, color_jitter=0), "crop='random-resized', flip=0.5, which"),
        (Recipe.evaluation(crop="simple"), "has crop='simple', which"),
    ],
)
def test_a_training_recipe_is_refused_outside_training(small, demo_pack, place, recipe, named):
    for refused in [
        lambda: small(demo_pack, recipe=recipe, **place),
        lambda: small(demo_pack, recipe=None, views=[Recipe.evaluation(), recipe], **place),
        lambda: small(demo_pack, **place).set_recipe(recipe),
    ]:
        with pytest.raises(ForAugError, match=rf"{named}.*Recipe\.evaluation.*training=True"):
            refused()
    assert len(small(demo_pack, recipe=recipe, **place | {"training": True}).peek()[0]) == 4
