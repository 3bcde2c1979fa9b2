import gc
import shutil
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from nvidia.dali import fn, types
from nvidia.dali.auto_aug.rand_augment import rand_augment
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from dali_foraug import ForAugLoader, PackError, Recipe
from dali_foraug import fn as foraug
from dali_foraug.errors import UsageError
from dali_foraug.fn.source import sources_of
from tests.fn.drawn import IMAGES
from tests.fn.graphs import pipeline_of, run, same, samples

RECIPE = Recipe(image_size=32)


def from_loader(pack, recipe, served_epochs, **options):
    plain = replace(recipe, three_augment=False, color_jitter=0)
    images, labels = [], []
    with ForAugLoader(pack, batch_size=8, recipe=plain, dtype=torch.uint8, device="cpu", **options) as loader:
        for epoch in served_epochs:
            loader.set_epoch(epoch)
            for batch, targets in loader:
                images += list(batch.permute(0, 2, 3, 1).numpy())
                labels += list(targets[:, None].numpy())
    return images, labels


@pytest.mark.parametrize(
    "recipe", [RECIPE, replace(RECIPE, order="crop-paste", crop="simple", repeats=3), replace(RECIPE, original_prob=1)]
)
@pytest.mark.parametrize("decoder", ["dali", "builtin"])
def test_samples_are_the_loaders_before_colour_across_epochs(pack, recipe, decoder):
    steps = foraug.steps_per_epoch(pack, batch_size=8, num_shards=2)
    options = {"recipe": recipe, "epochs": 4, "start_epoch": 1, "seed": 5, "shard_id": 1, "num_shards": 2}
    images, labels = run(lambda: foraug.reader(pack, decoder=decoder, **options), 2 * steps)
    wanted_images, wanted_labels = from_loader(pack, recipe, [1, 2], epochs=4, seed=5, rank=1, world_size=2)
    assert steps == IMAGES["train"] // 16
    assert same(images, wanted_images) and same(labels, wanted_labels)
    assert (images[0].dtype, labels[0].dtype) == (np.uint8, np.int64)


@pytest.mark.parametrize("changes", [{"original_prob": 0.3}, {"original_prob": 1}, {"crop_scale": (0.02, 0.1)}])
def test_whole_jpegs_give_the_samples_of_windows(pack, changes, monkeypatch):
    def images():
        return run(lambda: foraug.reader(pack, recipe=replace(RECIPE, **changes), epochs=4)[0], 4)[0]

    from_windows = images()
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    assert same(images(), from_windows)


def test_the_built_in_decoder_refuses_what_it_cannot_do(pack, drawn_pack):
    def in_a_branch():
        images = fn.random.uniform(shape=[1, 1, 3], dtype=types.UINT8)
        if fn.random.coin_flip():
            images = foraug.reader(pack, epochs=1, decoder="builtin")[0]
        return images

    with pytest.raises(Exception, match=r"UsageError.*inside a branch"):  # as DALI's conditionals wrap it
        run(in_a_branch, enable_conditionals=True)
    with pytest.raises(PackError, match="dali-foraug pack OLD NEW"):
        run(lambda: foraug.reader(drawn_pack, epochs=1, decoder="builtin"))
    with pytest.raises(UsageError, match="decoder_options are for DALI's"):
        run(lambda: foraug.reader(pack, epochs=1, decoder="builtin", decoder_options={"use_fast_idct": True}))


def test_twice_in_one_graph_and_twice_in_one_process(pack):
    def images(seed):
        return foraug.reader(pack, recipe=RECIPE, epochs=2, seed=seed)[0]

    both, alone = pipeline_of(lambda: (images(0), images(1))), pipeline_of(lambda: images(1), seed=99)
    for _ in range(4):
        (first, second), (wanted,) = samples(both), samples(alone)
        assert same(second, wanted) and not same(first, wanted)


def test_training_iterator_keeps_step_with_the_epochs(pack):
    steps = foraug.steps_per_epoch(pack, batch_size=8)
    pipeline = pipeline_of(lambda: foraug.reader(pack, recipe=RECIPE, epochs=3))
    iterator = DALIGenericIterator(pipeline, ["images", "labels"], size=steps * 8, auto_reset=True)
    kept = [batch for _ in range(3) for (batch,) in iterator]
    assert len(iterator) == steps
    for name, wanted in zip(["images", "labels"], from_loader(pack, RECIPE, range(3), epochs=3), strict=True):
        assert same(torch.cat([batch[name] for batch in kept]).numpy(), wanted)


def test_validation_iterator_serves_each_image_once_a_pass(pack):
    recipe, total = Recipe.evaluation(image_size=32), 0
    steps = foraug.steps_per_epoch(pack, split="val", batch_size=8, num_shards=2)
    for shard in range(2):

        def graph(shard=shard):
            return foraug.reader(pack, split="val", recipe=recipe, shard_id=shard, num_shards=2)

        iterator = DALIGenericIterator(pipeline_of(graph), ["images", "labels"])
        wanted, _ = from_loader(pack, recipe, [0], split="val", rank=shard, world_size=2)
        for _ in range(3):
            assert same(torch.cat([batch["images"] for (batch,) in islice(iterator, steps)]).numpy(), wanted)
        total += len(wanted)
    assert total == IMAGES["val"]


@pytest.mark.slow
def test_rand_augment_and_stock_operators_follow_it(pack):
    def graph():
        images, _ = foraug.reader(pack, recipe=RECIPE, epochs=2)
        augmented = rand_augment(foraug.augment(images), n=2, m=9, shape=[32, 32])
        return images, augmented, fn.crop_mirror_normalize(augmented, dtype=types.FLOAT, mean=128.0, std=64.0)

    images, augmented, normalised = run(graph, 3, enable_conditionals=True)
    assert same(images, from_loader(pack, RECIPE, [0], epochs=2)[0][:24])
    assert not any(map(np.array_equal, images, augmented))
    assert np.allclose(normalised, (np.transpose(augmented, (0, 3, 1, 2)) - 128.0) / 64)


def test_inside_a_branch_it_says_to_call_it_before(pack):
    def graph():
        images, _ = foraug.reader(pack, recipe=RECIPE, epochs=2)
        if fn.random.coin_flip():
            images, _ = foraug.reader(pack, recipe=RECIPE, epochs=2)
        return images

    with pytest.raises(Exception, match=r"UsageError: .*before the if"):  # conditionals wrap it in their own type
        pipeline_of(graph, enable_conditionals=True)


def test_unused_labels_give_no_warning(pack, recwarn):
    run(lambda: foraug.reader(pack, recipe=RECIPE, epochs=2)[0])
    assert not [each for each in recwarn if "external source" in str(each.message)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "mixed"}, "'cpu', 'gpu'"),
        ({"shard_id": 2, "num_shards": 2}, "shard_id=2"),
        ({"start_epoch": -1}, "start_epoch=-1"),
        ({"outputs": {"pixel_values": "images"}}, "a tuple of names"),
        ({"outputs": "images"}, "a tuple of names"),
        ({"classes": ["green"]}, "green"),
        ({"split": "val", "epoch_size": 8}, "training=True"),
        ({"epochs": None}, "Pass epochs"),
        ({"subset": [0], "targets": [1.0], "outputs": ["images"]}, "Add 'labels'"),
        ({"recipe": Recipe(cutmix=1)}, "does not mix"),
        ({"decoder_options": {"output_type": types.GRAY}}, "output_type"),
    ],
)
def test_bad_arguments_are_named(pack, options, message):
    with pytest.raises(UsageError, match=message):
        pipeline_of(lambda: foraug.reader(pack, **{"epochs": 2, **options}))


def test_outside_a_graph_it_says_where_it_belongs(pack):
    with pytest.raises(UsageError, match="inside a @pipeline_def"):
        foraug.reader(pack, epochs=2)


def test_another_source_that_ends_leaves_images_with_their_labels(pack):
    def graph():
        short = fn.external_source([np.zeros((8, 1))] * 3, cycle="raise")
        return *foraug.reader(pack, recipe=RECIPE, epochs=3), short

    pipeline = pipeline_of(graph)
    for epoch in range(3):
        images, labels, _ = samples(pipeline, 3)
        wanted_images, wanted_labels = from_loader(pack, RECIPE, [epoch], epochs=3)
        assert same(images, wanted_images[:24]) and same(labels, wanted_labels[:24])
        with pytest.raises(StopIteration):
            pipeline.run()
        pipeline.reset()


def test_another_source_that_outlasts_the_epoch_is_refused_before_a_batch_repeats(pack):
    def graph():
        other = fn.external_source([np.zeros((8, 1))] * 4, cycle="raise")
        return *foraug.reader(pack, recipe=RECIPE, epochs=3, epoch_size=24), other

    samples(pipeline := pipeline_of(graph), 4)
    with pytest.raises(StopIteration):
        pipeline.run()
    pipeline.reset()
    with pytest.raises(UsageError, match=r"1 of them would come again.*epoch_size"):
        pipeline.run()


def test_a_training_recipe_is_refused_for_validation(pack):
    with pytest.raises(UsageError, match=r"flip=0\.5.*Recipe\.evaluation"):
        pipeline_of(lambda: foraug.reader(pack, split="val", recipe=RECIPE, epochs=3))


def test_a_graph_that_takes_no_images_keeps_none(pack):
    pipeline = pipeline_of(lambda: foraug.reader(pack, recipe=RECIPE, epochs=2, outputs=["image_ids"]))
    assert len(set(np.ravel(samples(pipeline, 12)))) == 96
    assert len(sources_of(pipeline)[0].unrendered) <= pipeline.prefetch_queue_depth


@pytest.mark.parametrize("route", ["reader", "pairs"])
def test_our_python_does_not_grow_with_the_batch(pack, route):
    def graph():
        options = {"epochs": 2, "decoder": "builtin"}
        if route == "reader":
            return foraug.augment(foraug.reader(pack, outputs=["images", "masks"], **options)[0], recipe=plain)
        objects, backgrounds, ratios, _, _ = foraug.pairs(pack, **options)
        return foraug.recombine(objects, backgrounds, foreground_ratio=ratios)

    def lines_run(batch_size):
        # Without these two the operators would run on threads that cannot be traced.
        pipeline = pipeline_of(graph, batch_size=batch_size, exec_async=False, exec_pipelined=False)
        pipeline.run()
        files = []

        def trace(frame, *_):
            files.append(Path(frame.f_code.co_filename))
            return trace

        gc.disable()  # a collection runs lines of ours too
        sys.settrace(trace)
        try:
            pipeline.run()
        finally:
            sys.settrace(None)
            gc.enable()
        assert package / "_engine/dali/operator.py" in files
        # stalls.py polls for as long as a read takes.
        return sum(file.is_relative_to(package) and file.name != "stalls.py" for file in files)

    plain, package = Recipe(), Path(foraug.__file__).parents[1]
    assert lines_run(96) < lines_run(16) + 40


def test_a_damaged_shard_names_the_image(pack, tmp_path):
    copy = shutil.copytree(pack, tmp_path / "copy")
    for shard in copy.rglob("*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(PackError, match=r"of (blue|red|yellow)/\d+ in .*checksum"):
        run(lambda: foraug.reader(copy, recipe=RECIPE, epochs=2))
