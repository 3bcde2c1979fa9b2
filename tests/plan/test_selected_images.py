import numpy as np
import pytest
from scipy import stats

from dali_foraug import Recipe
from dali_foraug._engine.plan import selection as selection_module
from dali_foraug._engine.plan.planner import Planner
from dali_foraug._engine.plan.selection import Selection
from dali_foraug.pack import Pack

EPOCHS = 500


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(selection_module, "SCAN_ROWS", 5)


def plan_of(pack, recipe=None, **options):
    selection = Selection(Pack(pack), "train", **options)
    planner = Planner(selection, Recipe(original_prob=0, **recipe or {}), seed=3, epochs=None, training=True)
    return selection, planner.plan_positions(*np.divmod(np.arange(EPOCHS * len(selection)), len(selection)))


@pytest.mark.parametrize(
    ("options", "recipe", "expected"),
    [
        ({"classes": ["wedge"]}, {}, {"wedge/train0", "wedge/train1", "wedge/train3"}),  # the last is a lone background
        ({"classes": ["square"]}, {}, {"square/train0", "square/train1", "square/train2"}),
        ({"subset": [10, 0, 11]}, {}, {"disc/train0", "wedge/train1"}),
        ({"subset": [10, 0, 11]}, {"background": "same-class"}, {"disc/train0", "wedge/train1"}),
        ({"subset": [0]}, {"max_infill": 0.001}, {"disc/train0"}),  # the whole class has a less infilled one
    ],
)
def test_backgrounds_come_only_from_what_is_kept(drawn_pack, options, recipe, expected):
    selection, plan = plan_of(drawn_pack, recipe, **options)
    assert {selection.split.keys[row] for row in set(plan.background_rows[~plan.is_original])} == expected


def test_labels_are_the_indexs(photo_pack):
    selection = Selection(Pack(photo_pack), "train")
    assert selection.labels().tolist() == selection.split.index["label"][: len(selection)].tolist()


def test_images_are_drawn_by_their_weights_and_differ_each_time(drawn_pack):
    weights = np.array([0, 5, 1, 0, 2, 0])
    _, plan = plan_of(drawn_pack, subset=[9, 2, 5, 0, 11, 4], weights=weights)
    counts = np.bincount(plan.image_ids, minlength=6)
    assert not counts[weights == 0].any()
    assert stats.chisquare(counts[weights > 0], weights[weights > 0] * counts.sum() / 8).pvalue > 1e-3
    assert len(set(plan.scene.operations["values"][:6, 1, 0])) == 6


def test_balanced_makes_the_labels_equally_likely(drawn_pack):
    selection, plan = plan_of(drawn_pack, classes=["square", (), ("disc", "wedge")], weights="balanced")
    assert stats.chisquare(np.bincount(selection.labels()[plan.image_ids])[::2]).pvalue > 1e-3


def test_repeats_of_a_weighted_draw_are_neighbours(drawn_pack):
    ids = plan_of(drawn_pack, {"repeats": 3}, weights="balanced")[1].image_ids.reshape(-1, 3)
    assert np.all(ids == ids[:, :1]) and len(set(ids[:, 0])) == 12
