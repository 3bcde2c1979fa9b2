"""`classes`, `subset` and `weights`, and the ways of looking at what they keep."""

import json
import os

import numpy as np
import pytest
import torch

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError
from tests.loader.samples import WITH_ORIGINALS, samples

ORIGINALS = Recipe(image_size=16, original_prob=1)
IDS = [9, 3, 5, 0, 7, 4]


def by_key(loader):
    return {loader.dataset.keys[i]: pixels for i, pixels in samples(loader)}


def test_classes_are_labelled_in_the_order_given(small):
    loader = small(classes=["wedge", "disc"], outputs=("labels", "image_ids"), drop_last=False)
    dataset = loader.dataset
    assert (dataset.classes, dataset.class_to_idx) == (["wedge", "disc"], {"wedge": 0, "disc": 1})
    assert list(dataset.keys) == [key for key in small().dataset.keys if not key.startswith("square")]
    labels, ids = map(torch.cat, zip(*loader, strict=True))
    assert sorted(ids.tolist()) == list(range(len(dataset)))
    assert labels.tolist() == dataset.targets[ids].tolist() == [int("disc" in dataset.keys[i]) for i in ids]


def test_classes_can_share_a_label_or_leave_one_empty(small):
    recipe = Recipe(image_size=16, label_smoothing=0.3)
    loader = small(classes=[("wedge", "disc"), "square", ()], recipe=recipe, outputs=("labels", "image_ids"))
    assert loader.dataset.classes == ["wedge+disc", "square", ""]
    for labels, ids in loader:
        expected = [[0.1, 0.8, 0.1] if "square" in loader.dataset.keys[i] else [0.8, 0.1, 0.1] for i in ids]
        torch.testing.assert_close(labels, torch.tensor(expected))


def test_new_labels_alone_change_no_pixel(small):
    assert samples(small(classes=["wedge", "square", "disc"])) == samples(small())
    assert small(classes=["disc", "square", "wedge"]).state_dict() == small().state_dict()


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, set, lambda ids: np.isin(np.arange(12), ids)])
def test_a_subset_serves_its_images_as_the_whole_split_does(small, form):
    whole = small(recipe=ORIGINALS, subset=WITH_ORIGINALS, drop_last=False)
    part = small(recipe=ORIGINALS, subset=form(IDS), drop_last=False)
    ids = IDS if form in (list, np.array, torch.tensor) else sorted(IDS)
    assert part.dataset.keys[:] == [small().dataset.keys[i] for i in ids]
    assert part.dataset.targets.tolist() == small().dataset.targets[ids].tolist()
    served = by_key(part)
    assert len(served) == 6 and served.items() <= by_key(whole).items()


def test_a_subset_counts_within_the_classes(small):
    assert small(classes=["wedge"], subset=[2, 0], batch_size=1).dataset.keys[:] == ["wedge/train2", "wedge/train0"]


def test_background_labels_follow_the_classes(small):
    outputs = ("background_labels", "labels", "masks")
    for background in "all", "same-class":
        recipe = Recipe(image_size=16, original_prob=0.3, background=background, crop="squash")
        loader = small(classes=["wedge", "disc"], recipe=recipe, outputs=outputs)
        behind, labels, masks = map(torch.cat, zip(*(batch for _ in range(8) for batch in loader), strict=True))
        recombined = (masks > 0).flatten(1).any(1)
        assert behind.dtype == torch.int64 and set(behind.tolist()) == {-1, 0, 1}
        assert torch.equal(behind >= 0, recombined)
        assert torch.equal(behind[recombined], labels[recombined]) == (background == "same-class")


@pytest.mark.parametrize(
    "selection", [{"subset": range(1, 12)}, {"classes": ["square", "disc"], "weights": "balanced"}]
)
def test_a_selection_resumes_exactly_on_other_ranks(small, selection):
    whole = samples(small(drop_last=False, **selection))
    first = small(drop_last=False, **selection)
    batches = iter(first)
    next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    for rank in range(2):
        resumed = small(batch_size=5, rank=rank, world_size=2, drop_last=False, **selection)
        resumed.load_state_dict(state)
        assert samples(resumed) == whole[4 + rank :: 2]


def test_an_epoch_of_another_size_follows_the_same_order(small):
    whole, short, long = (samples(small(epoch_size=size)) for size in (None, 8, 20))
    assert short == whole[:8] and long[:12] == whole
    assert [i for i, _ in long[12:]] == [i for i, _ in short] and len(set(long)) == 20


def test_a_state_refuses_another_selection(small):
    selections = [
        {},
        {"classes": ["disc", "wedge"]},
        {"classes": ["wedge", "disc"]},
        {"subset": IDS},
        {"subset": IDS[::-1]},
        {"weights": "balanced"},
        {"weights": np.arange(12)},
        {"weights": np.arange(12)[::-1]},
    ]
    for saved in selections:
        for built in selections:
            state, loader = small(**saved).state_dict(), small(**built)
            if saved is built:
                loader.load_state_dict(state)
                continue
            with pytest.raises(UsageError, match=f"saved with ({'|'.join({*saved, *built})})="):
                loader.load_state_dict(state, strict=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["disk"]}, "'disk', which is no class.*'disc'"),
        ({"classes": ["disc", ("wedge", "disc")]}, "'disc' 2 times"),
        *(({"classes": each}, "list of class names") for each in ("disc", [], [0, 1], {"disc"}, {"disc": 1}, 3)),
        ({"subset": [0, 12]}, "the id 12: .* from 0 to 11"),
        ({"subset": [-1, 3]}, "the id -1"),
        ({"subset": [1, 3, 3]}, "id 3 more than once"),
        ({"subset": [True, False]}, "2 booleans.*each of the 12"),
        *(({"subset": each}, "subset.*image ids") for each in (0.1, [], [0.0, 1.0], ["disc/train0"], [[1], [1, 2]])),
        ({"subset": torch.utils.data.Subset(range(12), IDS)}, "subset is a Subset.*indices"),
        ({"subset": [0, 1]}, "2 images do not fill one batch"),
        ({"subset": IDS, "weights": [1] * 12}, "12 numbers.*each of the 6"),
        *(({"weights": [each] + [0] * 11}, "not all 0") for each in (0, -1, np.nan, np.inf)),
        ({"weights": "equal"}, "give 'balanced'"),
        ({"weights": "balanced", "training": False}, "need training=True"),
        ({"epoch_size": 8, "training": False}, "epoch_size .* needs training=True"),
        ({"epoch_size": 0}, "epoch_size=0"),
        ({"outputs": {"x": "pixels"}}, "a dict from your own keys"),
    ],
)
def test_refusals(small, options, message):
    with pytest.raises(UsageError, match=message):
        small(**options)


def test_a_mapping_of_outputs_gives_dicts(small):
    for named, (images, ids) in zip(small(outputs={"x": "images", "id": "image_ids"}), small(), strict=True):
        assert type(named) is dict
        torch.testing.assert_close(named, {"x": images, "id": ids})


@pytest.mark.parametrize("options", [{"subset": [4, 1, 3]}, {"split": "val", "channels_last": True}])
def test_an_item_of_the_dataset_is_that_images_row_of_the_batch(demo_pack, options):
    outputs = {name: name for name in ("images", "labels", "masks", "image_ids", "background_labels")}
    with ForAugLoader(demo_pack, batch_size=3, epochs=4, device="cpu", outputs=outputs, **options) as loader:
        loader.set_epoch(2)
        items = list(loader.dataset)
        assert len(items) == len(loader.dataset) and loader.dataset[-1]["image_ids"] == len(items) - 1
        for batch in loader:
            for row, image_id in enumerate(batch["image_ids"]):
                torch.testing.assert_close(items[image_id], {name: batch[name][row] for name in batch}, rtol=0, atol=0)


def test_looking_at_items_leaves_no_file_open(small):
    dataset = small().dataset
    dataset[0]
    before = len(os.listdir("/proc/self/fd"))
    assert len(list(dataset)) == 12 and len(os.listdir("/proc/self/fd")) <= before
