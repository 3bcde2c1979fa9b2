import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from nvidia.dali import fn

from dali_foraug import ForAugLoader, Recipe
from dali_foraug import fn as foraug
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from tests.fn.graphs import pipeline_of, placed, same, samples

RECIPE = Recipe(image_size=24, three_augment=False, color_jitter=0)
OUTPUTS = ("masks", "images", "image_ids", "background_labels", "labels", "boxes")


def random_choices(rng):
    """Keywords that the reader and the loader share."""
    choices, images = {"seed": int(rng.integers(99)), "epochs": 4, "drop_last": bool(rng.integers(2))}, 99
    if rng.integers(2):
        choices["classes"], images = ["yellow", "blue"], 66
    if rng.integers(2):
        choices["subset"], images = np.sort(rng.choice(images, 41, replace=False)), 41
    choices["targets"] = [None, np.arange(images), np.linspace(0, 1, 3 * images).reshape(-1, 3)][choices["seed"] % 3]
    if rng.integers(4) == 0:
        return choices | {"training": False, "recipe": Recipe.evaluation(image_size=24, original_prob=0.5)}
    choices["weights"] = [None, "balanced", rng.random(images)][rng.integers(3)]
    choices["epoch_size"] = [None, int(rng.integers(30, 130))][rng.integers(2)]
    return choices | {"recipe": replace(RECIPE, repeats=int(rng.integers(1, 3)))}


@pytest.mark.parametrize("decoder", ["dali", "builtin"])
@pytest.mark.parametrize("case", range(8))
def test_any_selection_shard_and_restore_point_gives_the_loaders_bytes(pack, case, decoder, device):
    rng = np.random.default_rng(case)

    choices = random_choices(rng) | {"outputs": OUTPUTS, "decoder": decoder}
    if (decoder, device) == ("dali", "gpu"):  # which of nvJPEG's decoders gets a JPEG depends on its batch
        choices["decoder_options"] = {"hw_decoder_load": 0}
    shards, first_epoch = int(rng.integers(1, 4)), int(rng.integers(2))
    shard, wanted = int(rng.integers(shards)), []
    place = {"rank": shard, "world_size": shards, "device": "cuda:0" if device == "gpu" else "cpu"}
    with ForAugLoader(pack, batch_size=8, dtype=torch.uint8, **place, **choices) as loader:
        loader.set_epoch(first_epoch)
        for _ in range(3):
            wanted += [[each.cpu().numpy() for each in batch] for batch in loader]
    counted = {name: choices.get(name) for name in ("classes", "subset", "epoch_size", "drop_last", "training")}
    assert foraug.steps_per_epoch(pack, batch_size=8, num_shards=shards, **counted) == len(loader)

    def restored(checkpoint, **start):
        def graph():
            return foraug.reader(pack, shard_id=shard, num_shards=shards, device=device, **choices, **start)

        return pipeline_of(graph, enable_checkpointing=True, checkpoint=checkpoint, **placed(device))

    pipeline, restore_points = restored(None, start_epoch=first_epoch), {len(loader), *rng.choice(len(wanted), 3)}
    for step, (masks, images, *numbers) in enumerate(wanted):
        if step in restore_points:
            pipeline = restored(pipeline.checkpoint())
        expected = [masks, images.transpose(0, 2, 3, 1), *(each.reshape(len(each), -1) for each in numbers)]
        assert same(samples(pipeline), expected)


def graph_of(pack, checkpoint=None, batch_size=8, **options):
    def graph():
        images, labels = foraug.reader(
            pack, **{"recipe": RECIPE, "epochs": 4, "shard_id": 0, "num_shards": 2, **options}
        )
        return fn.flip(foraug.augment(images), vertical=fn.random.coin_flip()), labels

    return pipeline_of(graph, enable_checkpointing=True, checkpoint=checkpoint, batch_size=batch_size)


@pytest.fixture(scope="module")
def saved(pack):
    """A checkpoint from the middle of epoch 1, and the images that follow it."""
    pipeline = graph_of(pack)
    samples(pipeline, 8)
    return pipeline.checkpoint(), samples(pipeline, 6)[0]


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"shard_id": 1},
        {"num_shards": 3},
        {"batch_size": 4},
        {"split": "val", "training": True},
        {"decoder": "builtin"},
        {"classes": ["red", "blue"]},
        {"subset": range(50)},
        {"weights": "balanced"},
        {"epoch_size": 50},
        {"drop_last": False},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_checkpoint_with_other_settings_is_refused_by_their_name(pack, saved, change):
    with pytest.raises(UsageError, match=f"saved with {next(iter(change))}=.*this reader has"):
        graph_of(pack, saved[0], **change)


def test_an_iterators_whole_list_of_checkpoints_is_refused(pack, saved):
    with pytest.raises(UsageError, match=r"not a list.*its own item"):
        graph_of(pack, [saved[0]])


def test_a_checkpoint_fits_copies_of_its_pack_and_no_other(pack, demo_pack, saved, tmp_path):
    for copy in (shutil.copytree(pack, tmp_path / "moved"), write_pack(pack, tmp_path / "repacked", workers=1).path):
        assert same(samples(graph_of(copy, saved[0]), 6)[0], saved[1])
    with pytest.raises(UsageError, match="saved with pack="):
        graph_of(demo_pack, saved[0], epoch_size=99)


def test_the_checkpoint_wins_over_start_epoch(pack, saved, caplog):
    assert same(samples(graph_of(pack, saved[0]), 6)[0], saved[1])
    assert same(samples(graph_of(pack, saved[0], start_epoch=1), 6)[0], saved[1]) and not caplog.text


def test_two_readers_each_find_their_own_record(pack):
    def graph():
        return tuple(foraug.reader(pack, recipe=RECIPE, epochs=4, seed=each, start_epoch=each)[0] for each in (1, 2))

    first = pipeline_of(graph, enable_checkpointing=True)
    samples(first, 3)
    second = pipeline_of(graph, enable_checkpointing=True, checkpoint=first.checkpoint())
    assert same(samples(first), samples(second))


def test_a_checkpoint_of_release_0_3_is_refused(pack):
    with pytest.raises(UsageError, match=r"does not say where the reader was\. Use start_epoch"):
        graph_of(pack, (Path(__file__).parents[1] / "data/dali-0.3.checkpoint").read_bytes())


@pytest.mark.parametrize("decoder", ["dali", "builtin"])
@pytest.mark.parametrize(("before", "after"), [("cosine", 1), (1, "cosine"), (1, 1)])
def test_a_resumed_reader_may_start_or_stop_recombining(pack, decoder, before, after):
    def with_chance(chance, checkpoint=None):
        return graph_of(pack, checkpoint, decoder=decoder, recipe=replace(RECIPE, original_prob=chance))

    samples(first := with_chance(before), 2)
    samples(unbroken := with_chance(after), 2)
    assert same(samples(with_chance(after, first.checkpoint()))[0], samples(unbroken)[0])


def test_what_needs_other_operators_than_the_checkpoints_is_refused(pack, saved):
    samples(plain := graph_of(pack, split="val", recipe=Recipe.evaluation()))
    with pytest.raises(UsageError, match=r"served only originals.*original_prob=1"):
        graph_of(pack, plain.checkpoint(), split="val", recipe=Recipe.evaluation(original_prob=0))
    with pytest.raises(UsageError, match=r"other operators.*start_epoch"):
        foraug.Iterator(graph_of(pack, saved[0], outputs=("images", "image_ids")), ["images", "ids"])
