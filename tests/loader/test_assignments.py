import inspect

import numpy as np
import pytest
import torch

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError


def arguments_of(kind):
    return list(inspect.signature(kind).parameters)


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [("epoch", 3, "set_epoch"), ("recipe", Recipe(), "set_recipe"), ("batch_size", 2, "build a new loader")],
)
def test_an_assignment_raises_with_its_remedy(small, name, value, remedy):
    loader = small()
    old = getattr(loader, name)
    with pytest.raises(AttributeError, match=f"assign to {name}.*{remedy}"):
        setattr(loader, name, value)
    assert getattr(loader, name) is old


def test_every_argument_and_recipe_field_is_refused_wherever_it_is_assigned(small):
    loader, ours = small(), arguments_of(ForAugLoader) + arguments_of(Recipe)
    theirs = [
        (loader, ["sampler", "shuffle", "num_workers", "collate_fn", "generator", "batch_sampler"]),
        (loader.dataset, ["epoch", "samples", "target_transform", "class_to_idx", "keys", "mixup_enabled"]),
        (loader.sampler, ["epoch", "num_samples", *arguments_of(torch.utils.data.DistributedSampler)]),
    ]
    for target, names in theirs:
        for name in ours + names:
            with pytest.raises(AttributeError, match=f"assign to {name}:"):
                setattr(target, name, object())
    torch.testing.assert_close(list(loader), list(small()), rtol=0, atol=0)


def test_private_names_and_a_subclasss_declared_attributes_are_free(drawn_pack):
    class Counting(ForAugLoader):
        passes = 0

    with Counting(drawn_pack, batch_size=4, epochs=1, device="cpu") as loader:
        loader.passes, loader._note, loader.dataset._note = 1, 2, 3
        assert (loader.passes, loader._note, loader.dataset._note) == (1, 2, 3)
        with pytest.raises(AttributeError, match="underscore"):
            loader.note = 4


def test_mixup_enabled_takes_a_flag_and_needs_a_recipe_that_mixes(small):
    mixing, plain = small(recipe=Recipe(image_size=16, cutmix=1)), small()
    with pytest.raises(UsageError, match=r"mixup_enabled=.*True or False"):
        mixing.mixup_enabled = "False"
    mixing.mixup_enabled = plain.mixup_enabled = False
    for value in np.True_, 0.5:
        mixing.mixup_enabled = value
        torch.testing.assert_close(mixing.peek(), small(recipe=mixing.recipe).peek(), rtol=0, atol=0)
    with pytest.raises(UsageError, match="mixup or cutmix"):
        plain.mixup_enabled = True


def test_targets_are_one_read_only_array(small):
    dataset = small().dataset
    with pytest.raises(ValueError, match="read-only"):
        dataset.targets.fill(0)
    assert dataset.targets is dataset.targets and dataset.targets.tolist() == [0] * 5 + [1] * 4 + [2] * 3


def test_strict_none_is_the_default(small):
    with pytest.raises(UsageError, match="strict=False"):
        small(recipe=Recipe(image_size=32)).load_state_dict(small().state_dict(), strict=None)
