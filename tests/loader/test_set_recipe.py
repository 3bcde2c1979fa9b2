import json
from dataclasses import replace
from itertools import islice

import pytest
import torch
import torch.distributed.checkpoint as dcp

from dali_foraug import Recipe
from dali_foraug.errors import UsageError

FIRST = Recipe(image_size=8, original_prob=0.9)
LATER = [replace(FIRST, image_size=12, original_prob=0, mixup=1), replace(FIRST, image_size=16, repeats=2)]


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.fixture
def built(small, seekable_pack):
    options = {"recipe": FIRST, "epoch_size": 12, "decoder": "builtin", "outputs": ["images", "labels"]}
    return lambda **changes: small(seekable_pack, **options | changes)


def epoch_of(loader, epoch):
    loader.set_epoch(epoch)
    return list(loader)


def test_each_epoch_is_that_of_a_loader_built_with_its_recipe(built, decoder):
    loader = built(decoder=decoder)
    for epoch, recipe in enumerate([LATER[1], FIRST, *LATER]):
        loader.set_recipe(recipe)
        fresh = built(recipe=recipe)
        fresh.set_epoch(epoch)
        assert_equal([loader.peek(), loader.dataset[1]], [fresh.peek(), fresh.dataset[1]])
        assert_equal(list(loader), list(fresh))
        assert loader.recipe == recipe


def test_an_epoch_that_has_begun_keeps_its_recipe(built):
    batches = iter(loader := built())
    served = [next(batches), next(batches)]
    loader.set_recipe(LATER[0])
    assert_equal([*served, loader.peek()], list(built()))
    assert_equal([*served, *batches], list(built()))
    assert_equal(list(loader), epoch_of(built(recipe=LATER[0]), 1))


def test_it_applies_to_a_sought_epoch_and_to_the_next_validation_pass(built):
    list(loader := built())
    loader.seek(1)
    loader.set_recipe(LATER[0])
    assert_equal(list(loader), epoch_of(built(recipe=LATER[0]), 1)[1:])

    batches = iter(val := built(split="val", epoch_size=None, batch_size=2, recipe=Recipe.evaluation(image_size=8)))
    next(batches)
    val.set_recipe(Recipe.evaluation(image_size=12))
    assert [{images.shape[-1] for images, _ in each} for each in (batches, val)] == [{8}, {12}]


def test_a_restored_epoch_keeps_its_recipe_after_a_look_and_a_seek(built):
    batches = iter(loader := built())
    next(batches), next(batches)
    loader.set_recipe(LATER[0])
    (resumed := built()).load_state_dict(loader.state_dict())
    next(iter(resumed))
    assert_equal(epoch_of(resumed, 0), list(built())[2:])
    resumed.set_epoch(0)
    resumed.seek(1)
    assert_equal(list(resumed), list(built())[1:])


def test_the_loop_after_a_break_has_the_latest_recipe(built):
    next(iter(loader := built()))
    loader.set_recipe(LATER[0])
    assert_equal(list(loader), epoch_of(built(recipe=LATER[0]), 1))


@pytest.mark.parametrize("earlier", [list, lambda loader: next(iter(loader)), "a state at its start"])
def test_an_epoch_sought_from_its_start_has_not_begun(built, earlier):
    loader = built()
    earlier(loader) if callable(earlier) else loader.load_state_dict(built().state_dict())
    loader.set_epoch(0)
    loader.set_recipe(LATER[0])
    loader.seek(1)
    assert_equal(list(loader), list(built(recipe=LATER[0]))[1:])


@pytest.mark.parametrize("when", ["before each epoch", "during the epoch before"])
def test_a_run_resumed_at_any_step_is_the_unbroken_one(built, when):
    def train(loader):
        for epoch in range(loader.epoch, 3):
            if when == "before each epoch":
                loader.set_recipe([FIRST, *LATER][epoch])
            for batch in loader:
                if when != "before each epoch" and loader.state_dict()["position"] == 4 and epoch < 2:
                    loader.set_recipe(LATER[epoch])
                yield batch, json.loads(json.dumps(loader.state_dict()))

    batches, states = zip(*train(built()), strict=True)
    assert [images.shape[-1] for images, _ in batches] == [8] * 3 + [12] * 3 + [16] * 3
    for step, state in enumerate(states):
        (resumed := built()).load_state_dict(state)
        assert_equal([batch for batch, _ in train(resumed)], list(batches[step + 1 :]))


def test_a_state_fits_a_loader_with_the_first_recipe_or_the_one_it_had_come_to(built):
    (loader := built()).set_recipe(LATER[0])
    state = loader.state_dict()
    built(recipe=LATER[0]).load_state_dict(state)
    with pytest.raises(UsageError, match="saved with the recipe's image_size=8"):
        (other := built(recipe=LATER[1])).load_state_dict(state)
    other.load_state_dict(state, strict=False)
    assert other.recipe == LATER[1]


def test_views_change_together_and_a_refused_recipe_changes_nothing(built):
    loader = built(recipe=None, views=[FIRST, FIRST], outputs=["images", "masks"], epochs=None)
    loader.set_recipe(larger := [replace(FIRST, image_size=size) for size in (12, 16, 20)])
    for recipes, message in [
        (FIRST, "a list of recipes"),
        ([LATER[0]] * 2, "no one mask"),
        ([replace(FIRST, original_prob="cosine")], "Pass epochs"),
    ]:
        with pytest.raises(UsageError, match=message):
            loader.set_recipe(recipes)
    assert loader.views == larger and [view.shape[-1] for view in loader.peek()[0]] == [12, 16, 20]
    with pytest.raises(UsageError, match="give a Recipe"):
        built().set_recipe([FIRST])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("has_views", [False, True])
@pytest.mark.parametrize(("before", "after"), [(3, 0), (3, 2), (2, 0)])
def test_a_distributed_checkpoint_keeps_what_set_recipe_chose(built, tmp_path, has_views, before, after):
    spared = replace(FIRST, per_class={"disc": {"crop_scale": (0.9, 1)}})
    options = {"recipe": None, "views": [spared] * 2} if has_views else {"recipe": spared}
    later = replace(LATER[1], per_class={"wedge": {"original_prob": 0}})
    list(islice(loader := built(**options), before))
    loader.set_recipe([later] * 3 if has_views else later)
    list(islice(loader, after))
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    dcp.load({"loader": (resumed := built(**options))}, checkpoint_id=tmp_path)
    (plain := built(**options)).load_state_dict(loader.state_dict())
    assert resumed.state_dict() == loader.state_dict() and resumed.recipe == later
    assert_equal([*resumed, *resumed], [*plain, *plain])


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_other_images_is_refused(built, tmp_path):
    dcp.save({"loader": built(subset=range(8))}, checkpoint_id=tmp_path)
    with pytest.raises(UsageError, match="saved with subset='8 images"):
        dcp.load({"loader": built()}, checkpoint_id=tmp_path)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_version_1_loads_as_the_changelog_says(small, drawn_pack, tmp_path):
    state = json.loads(drawn_pack.with_name("state1.json").read_text())
    dcp.save({"loader": state}, checkpoint_id=tmp_path)
    loader = small(recipe=Recipe(image_size=16, per_class={"disc": {"crop_scale": (0.5, 1)}}), seed=7)
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    dcp.load({"loader": loader}, checkpoint_id=tmp_path, planner=planner)
    assert [int(each) for _, ids in loader for each in ids] == [6, 0, 5, 2, 1, 8, 3, 9]
