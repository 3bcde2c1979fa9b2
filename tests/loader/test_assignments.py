import inspect
import warnings

import numpy as np
import pytest
import torch

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError
from dali_foraug.loader.assignments import LOADER_REMEDIES

pytestmark = pytest.mark.filterwarnings("error:ForAugLoader")


def arguments_of(kind):
    return list(inspect.signature(kind).parameters)


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [("sampler", [0, 1], "weights="), ("recipe", Recipe(), "set_recipe"), ("batch_size", 2, "batch_size=")],
)
def test_an_assignment_warns_and_changes_nothing(small, name, value, remedy):
    loader = small()
    old = getattr(loader, name)
    with pytest.warns(UserWarning, match=f"assignment to {name}.*{remedy}") as caught:
        setattr(loader, name, value)
    assert caught[0].filename == __file__ and getattr(loader, name) is old
    setattr(loader, name, old)
    assert loader.state_dict() == small().state_dict()


def test_every_argument_and_recipe_field_warns_wherever_it_is_assigned(small):
    loader, ours = small(), arguments_of(ForAugLoader) + arguments_of(Recipe)
    ours.remove("targets")  # which on a dataset is a property, and raises
    theirs = [
        (loader, ["targets", "shuffle", "num_workers", "collate_fn", "generator", "batch_sampler"]),
        (loader.dataset, ["epoch", "samples", "transform", "class_to_idx", "keys", "mixup_enabled"]),
        (loader.sampler, ["epoch", "num_samples", *arguments_of(torch.utils.data.DistributedSampler)]),
    ]
    for target, names in theirs:
        for name in ours + names:
            with pytest.warns(UserWarning, match=f"assignment to {name}\\."):
                setattr(target, name, object())
    torch.testing.assert_close(list(loader), list(small()), rtol=0, atol=0)


def test_assigning_none_warns_too(small):
    with pytest.warns(UserWarning, match="weights="):
        small(weights="balanced").weights = None


def test_a_trainer_reads_its_own_notes_back(small):
    loader = small()
    loader.num_samples, loader.dataset.name, loader.sampler.name = 12, "drawn", "ours"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loader.epochs, loader.dataset.classes = 90, ["a", "b", "c"]
    assert (loader.num_samples, loader.dataset.name, loader.sampler.name) == (12, "drawn", "ours")
    assert (loader.epochs, loader.dataset.classes) == (90, ["a", "b", "c"])


def test_a_subclass_may_assign_its_own_attributes_but_not_the_loaders(drawn_pack):
    class Transforming(ForAugLoader):
        transform = None

    with Transforming(drawn_pack, batch_size=4, epochs=1, device="cpu") as loader, pytest.warns(UserWarning):
        loader.transform = abs
        assert loader.transform is abs
        for name in (LOADER_REMEDIES.keys() & dir(loader)) - {"transform", "views"}:
            setattr(loader, name, abs)
            assert getattr(loader, name) is not abs, name


def test_mixup_enabled_takes_a_flag_and_needs_a_recipe_that_mixes(small):
    mixing, plain = small(recipe=Recipe(image_size=16, cutmix=1)), small()
    with pytest.raises(UsageError, match=r"mixup_enabled=.*True or False"):
        mixing.mixup_enabled = "False"
    mixing.mixup_enabled = plain.mixup_enabled = False
    for value in np.True_, 0.5:
        mixing.mixup_enabled = value
        torch.testing.assert_close(mixing.peek(), small(recipe=mixing.recipe).peek(), rtol=0, atol=0)
    with pytest.warns(UserWarning, match="neither mixup nor cutmix"):
        plain.mixup_enabled = True


@pytest.mark.filterwarnings("error:The given NumPy array is not writable")
@pytest.mark.parametrize("change", [np.random.default_rng(0).shuffle, lambda each: torch.from_numpy(each).add_(1)])
def test_targets_are_kept_until_a_program_changes_them(small, change):
    dataset, labels = small().dataset, [0] * 5 + [1] * 4 + [2] * 3
    mine = dataset.targets
    assert dataset.targets is mine
    change(mine)
    assert dataset.targets.tolist() == labels != mine.tolist()
    with pytest.raises(AttributeError):
        dataset.targets = labels


def test_strict_none_is_the_default(small):
    with pytest.raises(UsageError, match="strict=False"):
        small(recipe=Recipe(image_size=32)).load_state_dict(small().state_dict(), strict=None)
