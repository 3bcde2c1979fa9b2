import math
import shutil

import numpy as np
import pytest
from scipy import stats

from dali_foraug import Recipe
from dali_foraug._engine.plan.planner import Planner
from dali_foraug._engine.plan.selection import Selection
from dali_foraug.demo import FORNET, ORIGINALS
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack, write_pack

N = 6000
LEVEL = 1e-3


def planner(pack, epochs=10, training=True, subset=None, **options):
    selection = Selection(Pack(pack), "train", subset=subset)
    return Planner(selection, Recipe(**options), seed=3, epochs=epochs, training=training)


def many(planner, key, epoch=0):
    """One image's plan, many times over. A subset must start the pack."""
    return planner.plan(np.full(N, epoch), np.full(N, planner.split.keys.index(key)), np.arange(N))


def backgrounds(planner, key):
    rows, counts = np.unique(many(planner, key).background_rows, return_counts=True)
    assert len(rows) == 1 or stats.chisquare(counts).pvalue > LEVEL
    return {planner.split.keys[row] for row in rows}


@pytest.mark.parametrize(
    ("schedule", "epoch", "expected"),
    [
        (0.3, 4, 0.3),
        ("linear", 0, 0),
        ("linear", 3, 0.3),
        ("linear", 25, 1),
        ("reverse-linear", 0, 1),
        ("reverse-linear", 3, 0.7),
        ("reverse-linear", 25, 0),
        ("cosine", 0, 0),
        ("cosine", 6, 1 - math.cos(0.3 * math.pi)),
        ("cosine", 25, 1),
    ],
)
def test_schedules_of_originals(drawn_pack, schedule, epoch, expected):
    plan = many(planner(drawn_pack, original_prob=schedule), "disc/train0", epoch)
    assert stats.binomtest(int(plan.is_original.sum()), N, expected).pvalue > LEVEL


def test_background_strategies(drawn_pack):
    discs = {"disc/train0", "disc/train1", "disc/train2", "disc/x.1 猫"}
    squares = {"square/train0", "square/train1", "square/train2"}
    wedges = {"wedge/train0", "wedge/train1", "wedge/train3"}  # the last is a lone background

    def drawn(key, **options):
        return backgrounds(planner(drawn_pack, original_prob=0, **options), key)

    assert drawn("disc/train0") == discs | squares | wedges
    assert drawn("disc/train0", max_infill=0.2) == discs | {"square/train2"} | wedges
    assert drawn("disc/train3", background="same-class") == discs
    assert drawn("wedge/train2", background="same-class") == wedges
    assert drawn("disc/train0", background="other-classes") == squares | wedges
    assert drawn("square/train1", background="other-classes") == discs | wedges
    assert drawn("wedge/train2", background="other-classes") == discs | squares
    assert drawn("square/train1", background="own", max_infill=0.01, subset=range(8)) == {"square/train1"}


def test_a_class_with_no_background_left_keeps_its_least_infilled(drawn_pack, caplog):
    pruned = planner(drawn_pack, original_prob=0, background="same-class", max_infill=0.1)
    assert backgrounds(pruned, "disc/train0") == {"disc/x.1 猫"}
    assert "max_infill=0.1 in 1 class(es) ('disc')" in caplog.text


def test_only_a_class_with_objects_is_named_for_having_no_background(tmp_path, caplog):
    pairs = shutil.copytree(FORNET, tmp_path / "pairs")
    for lost in "backgrounds/cup", "backgrounds/cat", "foregrounds/cat":
        shutil.rmtree(pairs / "train" / lost)
    pack = write_pack(pairs, tmp_path / "pack", originals=ORIGINALS, workers=1).path
    assert many(planner(pack, original_prob=0, background="same-class"), "cup/espresso").is_original.all()
    assert "no background of 1 class(es) ('cup')" in caplog.text


def test_missing_parts(drawn_pack):
    assert many(planner(drawn_pack, original_prob=0), "square/train3").is_original.all()
    assert not many(planner(drawn_pack, original_prob=0.99), "disc/train2").is_original.any()
    own = planner(drawn_pack, original_prob=0, background="own", subset=range(8))
    assert many(own, "disc/train3").is_original.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"original_prob": 1}, "'disc/train2' .* no original, and original_prob=1 serves only originals"),
        ({"per_class": {"wedge": {"original_prob": 1}}}, "'wedge/train2' .* no original, and original_prob=1"),
        ({"background": "own"}, "'wedge/train2' .* no original, and background='own' finds it none"),
    ],
)
def test_an_image_that_cannot_be_served_as_asked_is_refused(drawn_pack, options, message):
    with pytest.raises(UsageError, match=f"{message}.*subset="):
        planner(drawn_pack, **options)


def test_the_size_draws_on_the_backgrounds_ratio(drawn_pack):
    chosen = planner(drawn_pack, original_prob=0, foreground_size="max", size_jitter=0)
    plan = many(chosen, "wedge/train0")
    share = plan.scene.placement.resized.prod(axis=0) * plan.images["mean_alpha"]
    share /= plan.canvases["height"] * plan.canvases["width"].astype(float)
    expected = np.maximum(plan.images["ratio"], chosen.split.index["ratio"][plan.background_rows])
    np.testing.assert_allclose(share, expected, rtol=0.05)


def test_per_class_overrides_touch_only_their_class(drawn_pack):
    overrides = {"disc": {"original_prob": "linear", "crop_scale": (0.7, 1)}}
    changed, plain = planner(drawn_pack, original_prob=0, per_class=overrides), planner(drawn_pack, original_prob=0)
    plan = many(changed, "disc/train0", epoch=8)
    assert stats.binomtest(int(plan.is_original.sum()), N, 0.8).pvalue > LEVEL
    areas = plan.scene.crop.region_size.prod(axis=0) / plan.canvases["height"] / plan.canvases["width"]
    assert 0.67 < areas.min() < 0.73
    ours, theirs = (many(each, "wedge/train0", epoch=8) for each in (changed, plain))
    np.testing.assert_equal(vars(ours.scene.crop), vars(theirs.scene.crop))
    assert not ours.is_original.any()


def test_repeats_are_neighbours_with_draws_of_their_own(drawn_pack):
    plan = planner(drawn_pack, original_prob=0, repeats=3).plan_positions(np.zeros(12, int), np.arange(12))
    ids = plan.image_ids.reshape(4, 3)
    assert np.all(ids == ids[:, :1]) and len(set(ids[:, 0])) == 4
    assert len(set(plan.scene.operations["values"][:, 1, 0])) == 12


def test_refusals(drawn_pack, tmp_path):
    with pytest.raises(UsageError, match=r"'cosine' is a schedule.*epochs="):
        planner(drawn_pack, epochs=None)
    with pytest.raises(UsageError, match=r"'dog', which is no class.*'disc'"):
        planner(drawn_pack, per_class={"dog": {}})
    with pytest.raises(UsageError, match="training=True"):
        planner(drawn_pack, training=False, repeats=3)
    with pytest.raises(UsageError, match=r"needs originals.*--originals.*original_prob=0"):
        planner(write_pack(FORNET, tmp_path / "pairs").path)


def test_a_plain_image_folder_serves_originals(tmp_path):
    plain = planner(write_pack(ORIGINALS, tmp_path / "plain").path)
    assert not plain.recombines
    assert many(plain, plain.split.keys[0]).is_original.all()
    for options in {"original_prob": 0}, {"original_prob": "linear"}, {"per_class": {"cat": {"original_prob": 0.5}}}:
        with pytest.raises(UsageError, match=r"recombines images.* has no objects.*original_prob=1"):
            planner(tmp_path / "plain", **options)
