from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug import Recipe
from dali_foraug.errors import UsageError

RECIPE = Recipe(image_size=16)
OUTPUTS = ("labels", "image_ids")


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda rng, count: rng.random(count), torch.float32),
        (lambda rng, count: rng.random((count, 5)) < 0.5, torch.float32),
        (lambda rng, count: torch.from_numpy(rng.random((count, 2, 3))).half(), torch.float32),
        (lambda rng, count: rng.integers(0, 9, (count, 2), np.uint8), torch.int64),
        (lambda rng, count: rng.integers(0, 9, count).tolist(), torch.int64),
    ],
)
def test_each_image_gets_its_row_in_the_selections_numbering(small, make, dtype):
    targets = make(np.random.default_rng(0), 9)
    loader = small(targets=targets, subset=range(10, 1, -1), weights="balanced", outputs=OUTPUTS)
    wanted = torch.as_tensor(targets).to(dtype)
    for labels, image_ids in loader:
        torch.testing.assert_close(labels, wanted[image_ids], rtol=0, atol=0)
    assert torch.equal(loader.dataset[4][0], wanted[4])


def test_mixing_mixes_them_as_it_does_one_hot_labels(small):
    recipe = replace(RECIPE, mixup=0.8, cutmix=1, mixup_prob=0.7)
    plain = small(recipe=recipe, outputs=["images", "labels"])
    one_hot = np.eye(len(plain.dataset.classes))[plain.dataset.targets]
    kept = one_hot.copy()
    torch.testing.assert_close(list(small(recipe=recipe, outputs=["images", "labels"], targets=one_hot)), list(plain))
    assert np.array_equal(one_hot, kept)


@pytest.mark.parametrize(
    ("targets", "changes", "message"),
    [
        ([0.0] * 7, {}, r"shape \(7,\).*each of the 8 images"),
        (["cat"] * 8, {}, "array of numbers"),
        ([[0], [0, 1]] * 4, {}, "no NumPy array"),
        ([1] * 8, {"mixup": 1}, "one-hot"),
        ([1.0] * 8, {"label_smoothing": 0.1}, "label_smoothing"),
    ],
)
def test_targets_that_do_not_fit_are_refused(small, targets, changes, message):
    with pytest.raises(UsageError, match=message):
        small(targets=targets, subset=range(8), recipe=replace(RECIPE, **changes), outputs=OUTPUTS)


def test_targets_that_no_output_serves_are_refused(small):
    with pytest.raises(UsageError, match="Add 'labels'"):
        small(targets=[1.0] * 8, subset=range(8), outputs={"labels": "image_ids"})


@pytest.mark.parametrize(
    "changes", [{}, {"auto_augment": "rand-m9-n3", "vertical_flip": 0.5, "crop_scale": (0.02, 0.2)}, {"crop": "simple"}]
)
def test_boxes_are_pillows_around_the_masks(small, changes):
    recipe = replace(RECIPE, image_size=(24, 40), original_prob=0.3, **changes)
    pairs = [pair for batch in small(recipe=recipe, outputs=["masks", "boxes"]) for pair in zip(*batch, strict=True)]
    wanted = [list(Image.fromarray(mask.numpy()).getbbox() or [0] * 4) for mask, _ in pairs]
    assert [box.tolist() for _, box in pairs] == wanted and 0 < wanted.count([0] * 4) < len(wanted)
    alone = torch.cat([boxes for (boxes,) in small(recipe=recipe, outputs=["boxes"])])
    assert (alone.dtype, alone.tolist()) == (torch.float32, wanted)
    with pytest.raises(UsageError, match="no one box"):
        small(recipe=replace(recipe, mixup=1), outputs=["boxes"])
