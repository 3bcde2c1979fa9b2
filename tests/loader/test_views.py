import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from dali_foraug import Recipe
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.operations import Kind
from dali_foraug._engine.plan.order import Cursor
from dali_foraug.errors import UsageError
from tests.loader.samples import WITH_ORIGINALS

PLAIN = Recipe(image_size=24, original_prob=0.4, three_augment=False, color_jitter=0)
SMALL = replace(PLAIN, image_size=(12, 16), three_augment=True, erase=0.5)
OUTPUTS = ("images", "masks", "boxes", "image_ids", "background_labels")
every_share = pytest.mark.parametrize("share", ["image", "scene", "crop"])


@pytest.fixture
def viewing(small, seekable_pack):
    defaults = {"recipe": None, "views": [PLAIN, SMALL, PLAIN], "outputs": OUTPUTS, "decoder": "builtin"}
    return lambda **options: small(seekable_pack, **defaults | options)


def by_image(*loaders):
    """Each image's bytes in every view."""
    return {
        int(image_id): [view[row].numpy().tobytes() for view in [*images, *masks, *boxes]]
        for loader in loaders
        for images, masks, boxes, image_ids, _ in loader
        for row, image_id in enumerate(image_ids)
    }


@every_share
def test_the_first_view_is_what_its_recipe_gives_alone(viewing, any_decoder, share):
    loader = viewing(views_share=share, decoder=any_decoder)
    for batch, alone in zip(loader, viewing(recipe=PLAIN, views=None), strict=True):
        images, masks, boxes, image_ids, background_labels = batch
        assert [view.shape[1:] for view in images] == [(3, 24, 24), (3, 12, 16), (3, 24, 24)]
        first_labels = background_labels[0] if share == "image" else background_labels
        torch.testing.assert_close((images[0], masks[0], boxes[0], image_ids, first_labels), alone, rtol=0, atol=0)


@every_share
@pytest.mark.parametrize("original_prob", [0, 0.4, 1])
def test_each_view_is_what_its_plan_gives_with_no_sharing(viewing, any_decoder, share, original_prob):
    views = [replace(each, original_prob=original_prob, crop_scale=(0.05, 0.5)) for each in (PLAIN, SMALL, PLAIN)]
    shared = viewing(views=views, views_share=share, decoder=any_decoder, subset=WITH_ORIGINALS)
    served = [images for images, *_ in shared]
    for number, planner in enumerate(shared._recipes.latest.planners):
        alone = viewing(recipe=views[number], views=None, subset=WITH_ORIGINALS)
        alone._recipes.latest = replace(alone._recipes.latest, planners=[planner])
        assert all(torch.equal(batch[0], images[number]) for batch, images in zip(alone, served, strict=True))


@every_share
def test_samples_are_the_same_at_any_batch_size_on_any_ranks_and_in_the_dataset(viewing, decoder, share):
    options = {"views_share": share, "drop_last": False, "decoder": decoder}
    wanted = by_image(viewing(batch_size=7, **options))
    assert by_image(*(viewing(batch_size=2, rank=rank, world_size=3, **options) for rank in range(3))) == wanted
    dataset = viewing(**options).dataset
    for image_id in range(0, len(dataset), 5):
        images, masks, boxes, _, _ = dataset[image_id]
        assert [view.numpy().tobytes() for view in [*images, *masks, *boxes]] == wanted[image_id]


def test_what_each_share_has_in_common(small, demo_pack):
    whole = replace(PLAIN, crop="squash", flip=0, original_prob=0)

    def equal_pairs(recipe, share):
        batches = small(demo_pack, recipe=None, views=[recipe, recipe], views_share=share, batch_size=6)
        return np.mean([torch.equal(*pair) for images, *_ in batches for pair in zip(*images, strict=True)])

    assert (equal_pairs(whole, "image"), equal_pairs(whole, "scene")) == (0, 1)
    assert (equal_pairs(PLAIN, "scene"), equal_pairs(PLAIN, "crop")) == (0, 1)
    assert equal_pairs(replace(PLAIN, color_jitter=0.4), "crop") == 0


@pytest.mark.parametrize(("crop", "size"), [("random-resized", 48), ("squash", (24, 48))])
def test_a_teacher_and_a_student_see_one_part_at_two_sizes(viewing, crop, size):
    views = [replace(PLAIN, crop=crop, image_size=each) for each in (size, 24)]
    for (large, little), *_ in viewing(views=views, views_share="crop"):
        assert (torch.nn.functional.adaptive_avg_pool2d(large.float(), 24) - little).abs().mean((1, 2, 3)).max() < 4


def test_the_views_draws_are_independent(seekable_pack):
    feed = Feed(seekable_pack, "train", None, views=[Recipe(original_prob=0)] * 3, batch_size=8, epoch_size=4000)
    images = np.zeros(4000, np.int64), np.arange(4000)  # one image, so that its size brings no likeness
    plans = [planner.plan(images[1], images[0], images[0]) for planner in feed.planners]
    for draw in (
        lambda plan: plan.background_rows,
        lambda plan: plan.scene.crop.region_size.prod(axis=0),
        lambda plan: plan.scene.placement.position[0],
        lambda plan: plan.scene.flips[1],
        lambda plan: plan.scene.operations["kind"][:, 0] == Kind.GREYSCALE,
        lambda plan: plan.scene.operations["values"][:, 1, 0],
    ):
        first, second, third = (draw(plan).astype(float) for plan in plans)
        assert min(stats.spearmanr(*pair).pvalue for pair in [(first, second), (second, third)]) > 0.001
        assert stats.ks_2samp(first, third).pvalue > 0.001


@pytest.mark.parametrize(("share", "original_prob"), [("image", 1), ("scene", 0.4), ("image", 0.5)])
def test_a_jpeg_is_read_and_decoded_once_for_all_views(seekable_pack, share, original_prob):
    views = [replace(PLAIN, original_prob=original_prob)] * 10
    feed = Feed(seekable_pack, "train", None, views=views, views_share=share, batch_size=1, subset=WITH_ORIGINALS)
    for step, _ in zip(feed.steps(Cursor(0, 0)), range(20), strict=False):
        read = step.ranges[step.ranges["head_size"] > 0]
        assert len({(each["shard"], each["offset"]) for each in read}) == len(read) == (step.jpegs["size"] > 0).sum()


def test_they_resume_and_refuse_a_state_of_other_views(viewing):
    first = viewing(views_share="scene")
    batches = iter(first)
    next(batches), next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    resumed = viewing(views_share="scene", batch_size=2, drop_last=False)
    resumed.load_state_dict(state)
    assert by_image(batches).items() <= by_image(resumed).items()
    for options, message in [
        ({}, "views_share='scene'"),
        ({"views": None, "recipe": PLAIN}, "views=3"),
        ({"views": [PLAIN, PLAIN, PLAIN], "views_share": "scene"}, "view 1's image_size"),
    ]:
        with pytest.raises(UsageError, match=f"saved with {message}"):
            viewing(**options).load_state_dict(state)


def test_mixup_mixes_every_view_by_the_labels_share(viewing):
    options = {"views_share": "crop", "outputs": {"x": "images", "y": "labels"}, "dtype": torch.float32}
    views = [PLAIN, replace(PLAIN, image_size=12, mean=(0.5,) * 3)]
    mixed = viewing(views=[replace(each, mixup=20) for each in views], **options)
    for ours, plain in zip(mixed, viewing(views=views, **options), strict=True):
        if differ := [row for row in range(4) if plain["y"][row] != plain["y"][3 - row]]:
            share = ours["y"][differ[0], plain["y"][differ[0]]]
            torch.testing.assert_close(ours["x"], [share * x + (1 - share) * x.flip(0) for x in plain["x"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": PLAIN}, "takes the place of recipe"),
        ({"views": []}, "a list of 1 to 64"),
        ({"views": PLAIN}, "a list of 1 to 64"),
        ({"views": None, "recipe": [PLAIN]}, "as views="),
        ({"views": None, "views_share": "crop"}, "needs views"),
        ({"views_share": "object"}, "'image', 'scene', 'crop'"),
        ({"views": [PLAIN, replace(PLAIN, repeats=2)]}, r"views\[1\] has repeats=2"),
        ({"views": [replace(each, cutmix=1) for each in (PLAIN, SMALL)]}, "image_size.*CutMix"),
        ({"views": [PLAIN, replace(PLAIN, bates=2)], "views_share": "scene"}, "bates=2.*one composite"),
        (
            {"views": [PLAIN, replace(PLAIN, per_class={"a": {"original_prob": 1}})], "views_share": "scene"},
            "per_class",
        ),
        ({"views": [replace(PLAIN, order="crop-paste")] * 2, "views_share": "scene"}, "no one scene"),
        ({"views": [PLAIN, replace(PLAIN, flip=0)], "views_share": "crop"}, "flip=0.*the same part"),
        ({"views": [replace(each, crop="center") for each in (PLAIN, SMALL)], "views_share": "crop"}, "aspect"),
    ],
)
def test_contradictions_are_refused_by_field(viewing, options, message):
    with pytest.raises(UsageError, match=message):
        viewing(**options)
