"""Epochs, saved states, and what trainers do to a loader."""

import hashlib
import json
import os
from itertools import islice

import pytest
import torch

from dali_foraug import Recipe
from dali_foraug.errors import SetupError, UsageError
from tests.loader.samples import samples


@pytest.fixture
def epochs(small):
    loader = small()
    return [samples(loader) for _ in range(3)]


def test_each_image_comes_once_an_epoch_in_a_new_order(epochs):
    orders = [tuple(i for i, _ in epoch) for epoch in epochs]
    assert all(sorted(order) == list(range(12)) for order in orders)
    assert len(set(orders)) == 3
    assert len({sample for epoch in epochs for sample in epoch}) == 36


def test_validation_is_in_order_and_stays_in_its_epoch(small):
    loader = small(split="val", recipe=None, batch_size=2)
    first = samples(loader)
    assert [i for i, _ in first] == [0, 1, 2]
    assert (samples(loader), len(loader), loader.epoch) == (first, 2, 0)


def test_set_epoch_applies_until_the_first_next(small, epochs):
    loader = small()
    iter(loader)
    batches = iter(loader)
    loader.sampler.set_epoch(2)
    loader.dataset.set_epoch(2)
    assert samples(batches) == epochs[2]
    loader.set_epoch(0)
    assert samples(loader) == epochs[0]


def test_the_loop_after_a_stop_at_len_or_a_break_is_the_next_epoch(small, epochs):
    loader = small()
    assert samples(islice(loader, len(loader))) == epochs[0]
    assert samples(islice(loader, 2)) == epochs[1][:8]
    assert samples(loader) == epochs[2]


def test_a_running_iteration_keeps_its_epoch(small, epochs):
    loader = small()
    first = iter(loader)
    start = samples([next(first)])
    loader.set_epoch(2)
    assert start + samples(first) == epochs[0]
    assert samples(loader) == epochs[2]


def test_a_batch_is_the_users_own(small, epochs):
    loader = small()
    for images, ids in loader:
        images.zero_(), ids.zero_()
    kept = [list(loader) for _ in range(2)]
    loader.close()
    assert list(map(samples, kept)) == epochs[1:]


@pytest.mark.parametrize(("batch_size", "world_size"), [(4, 1), (3, 1), (2, 3)])
def test_a_state_resumes_with_the_same_samples(small, epochs, batch_size, world_size):
    loader = small()
    loader.set_epoch(1)
    next(iter(loader))
    state = json.loads(json.dumps(loader.state_dict()))
    rest, following = [], []
    for rank in range(world_size):
        resumed = small(batch_size=batch_size, rank=rank, world_size=world_size, drop_last=False)
        resumed.load_state_dict(state)
        iter(resumed)
        resumed.set_epoch(1)
        assert resumed.state_dict() == state
        rest += samples(resumed)
        following += samples(resumed)
    assert (sorted(rest), sorted(following)) == (sorted(epochs[1][4:]), sorted(epochs[2]))


def test_a_rest_too_short_for_a_step(small, epochs):
    loader = small()
    list(islice(loader, 2))
    resumed = small(batch_size=6)
    resumed.load_state_dict(loader.state_dict())
    assert (samples(resumed), samples(resumed)) == ([], epochs[1])
    with pytest.raises(UsageError, match="4 images cannot give each of 6 ranks"):
        small(rank=0, world_size=6, drop_last=False).load_state_dict(loader.state_dict())


def test_a_state_that_does_not_fit_is_refused_with_both_values(small, demo_pack):
    state = small().state_dict()
    for loader, message in [
        (small(seed=9), r"seed=0.*seed=9"),
        (small(demo_pack), r"pack='11662fa02801e312'.*pack='"),
        (small(recipe=Recipe(image_size=32)), r"image_size=16.*image_size=32.*strict=False"),
    ]:
        with pytest.raises(UsageError, match=message):
            loader.load_state_dict(state)
    for bad, message in [
        ({**state, "version": 3}, "newer"),
        ({"model": 1}, "not a ForAugLoader's state"),
        ({**state, "position": 13}, "position=13"),
    ]:
        with pytest.raises(UsageError, match=message):
            small().load_state_dict(bad)


def test_a_larger_image_size_takes_over_the_epoch(small, epochs):
    loader, larger = small(), small(recipe=Recipe(image_size=24), batch_size=2)
    next(iter(loader))
    larger.load_state_dict(loader.state_dict(), strict=False)
    assert [(i, len(pixels)) for i, pixels in samples(larger)] == [(i, 3 * 24 * 24) for i, _ in epochs[0][4:]]


@pytest.mark.parametrize("name", ["state1.json", "state2.json"])
def test_a_state_of_each_version_resumes_as_it_did_then(small, drawn_pack, name):
    """Never rewrite these files or values: users keep such states."""
    loader = small(
        recipe=Recipe(image_size=16, per_class={"disc": {"crop_scale": (0.5, 1)}}),
        seed=7,
        outputs=("masks", "image_ids"),
    )
    loader.load_state_dict(json.loads(drawn_pack.with_name(name).read_text()))
    rest = samples(loader)
    assert [i for i, _ in rest] == [6, 0, 5, 2, 1, 8, 3, 9]
    assert hashlib.sha256(b"".join(mask for _, mask in rest)).hexdigest()[:16] == "48bc6164c76b1767"


def test_what_trainers_read(small):
    loader = small(batch_size=5, rank=1, world_size=2)
    dataset = loader.dataset
    assert (len(loader), len(loader.sampler), len(dataset), loader.batch_sampler) == (1, 5, 12, None)
    assert (loader.training, loader.seed, loader.outputs) == (True, 0, ("images", "image_ids"))
    assert (dataset.classes, dataset.class_to_idx["wedge"]) == (["disc", "square", "wedge"], 2)
    assert (len(dataset.keys), dataset.keys[-1], dataset.keys[:1]) == (12, "wedge/train2", ["disc/train0"])
    assert dataset.targets.tolist() == [0] * 5 + [1] * 4 + [2] * 3
    with pytest.raises(AttributeError, match="transform="):
        dataset.transform = torch.neg


def test_ranks_and_threads_come_from_torchruns_variables(small, monkeypatch):
    early = small()
    for name, value in {"RANK": "2", "WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    loader = small()
    assert (loader.rank, loader.world_size, loader.num_threads) == (2, 3, max(len(os.sched_getaffinity(0)) // 2, 1))
    assert small(world_size=1).rank == 0
    with pytest.raises(UsageError, match="before the process group"):
        next(iter(early))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 13}, "smaller batch_size"),
        ({"batch_size": 0}, "batch_size=0"),
        ({"batch_size": 1, "rank": 0, "world_size": 5, "drop_last": False}, "fewer ranks"),
        ({"rank": 2, "world_size": 2}, "rank=2"),
        ({"world_size": 2}, "Pass rank"),
        ({"recipe": {"flip": 0}}, r"Recipe\(\.\.\.\)"),
        ({"dtype": torch.float64}, "torch.bfloat16"),
        ({"outputs": {"images", "labels"}}, "tuple of names"),
        ({"outputs": "images"}, "tuple of names"),
        ({"outputs": ("masks",), "recipe": Recipe(cutmix=1)}, "Drop 'masks'"),
        ({"device": "gpu"}, "'cuda'"),
    ],
)
def test_bad_arguments(small, options, message):
    with pytest.raises(UsageError, match=message):
        small(**options)


def test_a_gpu_that_is_not_there(small):
    with pytest.raises(SetupError, match=r"cuda:99.*torch finds"):
        small(device="cuda:99")
