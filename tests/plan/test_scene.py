"""The draws against the method's distributions."""

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import RandomResizedCrop

from dali_foraug import Recipe
from dali_foraug._engine.plan.crops import draw_crop, keeping_box
from dali_foraug._engine.plan.draws import Draws, key_of
from dali_foraug._engine.plan.scene import draw_placement

N = 6000
DRAWS = Draws(key_of(7, np.arange(N)))
LEVEL = 1e-3
CANVAS = np.array([[30_000], [40_000]])  # so large that rounding to pixels does not show


def each(*values):
    return np.tile(np.array(values)[:, None], N)


def placed(ratios=(0.02, 0.05), random_cut=True, **options):
    return draw_placement(
        Recipe(**options),
        DRAWS,
        canvas_size=each(*CANVAS[:, 0]),
        foreground_size=each(200, 300),
        mean_alpha=np.full(N, 0.6),
        ratios=each(*ratios),
        random_cut=random_cut,
        after_crop=False,
    )


def is_uniform(values, low, high):
    return stats.kstest(values, "uniform", (low, high - low)).pvalue > LEVEL


def is_even(choices, count):
    counts = np.unique(choices, return_counts=True, axis=0)[1]
    return len(counts) == count and stats.chisquare(counts).pvalue > LEVEL


@pytest.mark.parametrize(
    ("options", "low", "high"),
    [
        ({}, 0.02 * 0.7, 0.05 * 1.3),
        ({"foreground_size": "mean"}, 0.035 * 0.7, 0.035 * 1.3),
        ({"foreground_size": "min", "size_jitter": 0.1}, 0.018, 0.022),
        ({"foreground_size": "max", "size_factor": 2}, 0.07, 0.13),
        ({"size_jitter": 0, "cell": 4}, 0.02 / 9, 0.05 / 9),
    ],
)
@pytest.mark.parametrize("ratios", [(0.02, 0.05), (0.05, 0.02)])
def test_the_share_counts_alpha_and_keeps_the_aspect(options, low, high, ratios):
    box = placed(ratios, **options).resized
    assert is_uniform(box.prod(axis=0) * 0.6 / CANVAS.prod(), low, high)
    np.testing.assert_allclose(box[1] / box[0], 1.5, rtol=2e-3)


@pytest.mark.parametrize("order", [1, 2, 5, 200, -1, -2, -5])
@pytest.mark.parametrize("jut", [0, 0.4])
def test_positions_follow_bates(order, jut):
    placement = placed(bates=order, jut_out=jut)
    box = placement.box_size
    along = (placement.position + jut * box) / (CANVAS - box * (1 - 2 * jut))
    means = np.random.default_rng(0).random((4 * N, abs(order))).mean(axis=1)
    for axis in along:
        assert stats.ks_2samp(axis, means if order > 0 else (means + 0.5) % 1).pvalue > LEVEL
    assert stats.pearsonr(*along).pvalue > LEVEL
    assert stats.pearsonr(along[0], box[0]).pvalue > LEVEL


def test_order_zero_centres():
    placement = placed(bates=0, jut_out=0.3)
    assert np.abs(placement.position + placement.box_size / 2 - CANVAS / 2).max() <= 0.5


@pytest.mark.parametrize("cell", range(9))
def test_cells_go_by_rows_without_jut(cell):
    corner = np.array([[cell // 3], [cell % 3]]) * CANVAS / 3
    small = placed(cell=cell, jut_out=1)
    assert all(is_uniform(axis, 0, 1) for axis in (small.position - corner) / (CANVAS / 3 - small.box_size))
    large = placed((1, 1), cell=cell, size_jitter=0)
    assert np.all(large.box_size > CANVAS / 3)
    assert np.abs(large.position + large.box_size / 2 - corner - CANVAS / 6).max() <= 0.51


def test_an_oversized_box_is_cut_at_random_or_in_the_middle():
    cut = placed((2, 2))
    assert np.all(cut.box_size == CANVAS) and not cut.position.any()
    assert all(is_uniform(axis, 0, 1) for axis in cut.box_start / (cut.resized - CANVAS))
    np.testing.assert_array_equal(placed((2, 2), random_cut=False).box_start, (cut.resized - CANVAS) // 2)


def test_feather():
    assert is_uniform(placed(feather=6).feather_sigma, 0.6, 6)
    assert not placed(feather=0).feather_sigma.any()


@pytest.mark.parametrize(("size", "scale"), [((375, 500), (0.08, 1)), ((500, 120), (0.08, 1)), ((90, 700), (0.5, 1))])
def test_random_resized_crops_follow_torchvision(size, scale):
    torch.manual_seed(0)
    image = torch.empty(3, *size)
    theirs = np.array([RandomResizedCrop.get_params(image, scale, (3 / 4, 4 / 3)) for _ in range(1500)]).T
    crop = draw_crop(Recipe(), DRAWS, each(*size), each(*scale))
    ours = np.vstack([crop.region_start, crop.region_size])
    for mine, other in zip([*ours, ours[2] / ours[3]], [*theirs, theirs[2] / theirs[3]], strict=True):
        assert stats.ks_2samp(mine, other, method="asymp").pvalue > LEVEL


def test_the_simple_crop_roams_over_the_padded_image():
    crop = draw_crop(Recipe(crop="simple", image_size=32), DRAWS, each(300, 400), each(0.08, 1))
    assert np.all(crop.resized == each(32, 42))
    assert crop.start.min(axis=1).tolist() == [-4, -4]
    assert is_even(crop.start[0], 9) and is_even(crop.start[1], 19)


def test_crops_of_any_aspect_range_are_torchvisions():
    torch.manual_seed(0)
    for aspects in (0.5, 1.0), (5, 6):
        theirs = [RandomResizedCrop.get_params(torch.empty(1, 300, 200), (0.3, 1), aspects) for _ in range(2000)]
        crop = draw_crop(Recipe(crop_ratio=aspects), DRAWS, each(300, 200), each(0.3, 1))
        for ours, expected in zip([*crop.region_start, *crop.region_size], np.array(theirs).T, strict=True):
            assert stats.ks_2samp(ours, expected).pvalue > LEVEL


@pytest.mark.parametrize("least", [0.3, 1.0])
@pytest.mark.parametrize("kind", ["random-resized", "simple"])
def test_min_visible_redraws_only_the_crops_that_miss(kind, least):
    recipe, size, scale = Recipe(crop=kind, min_visible=least), each(200, 900), each(0.08, 0.3)
    start = (DRAWS.pair(99) * [[140], [780]]).astype(int)
    end, first = start + np.array([[60], [120]]), draw_crop(recipe, DRAWS, size, scale)
    crop = keeping_box(recipe, DRAWS, first, size, scale, start, end)
    factor = crop.region_size / crop.resized
    corner = crop.region_start + crop.start * factor
    kept = (np.minimum(end, corner + 224 * factor) - np.maximum(start, corner)).clip(0).prod(axis=0) / (60 * 120)
    assert kept.min() >= least - 1e-6 and (crop.region_start + crop.region_size <= size).all()
    same = (
        np.r_[crop.region_start, crop.region_size, crop.start]
        == np.r_[first.region_start, first.region_size, first.start]
    ).all(axis=0)
    np.testing.assert_array_equal(same, first.kept_share(start, end) >= least - 1e-9)
    assert 0 < same.mean() < 0.6


def test_on_a_lone_background_min_takes_the_objects_own_ratio():
    lone, alike = (placed(ratios, foreground_size="min") for ratios in [(0.05, 0), (0.05, 0.05)])
    np.testing.assert_array_equal(lone.resized, alike.resized)


def test_a_crop_that_grows_round_its_box_keeps_an_allowed_aspect():
    recipe, size, scale = Recipe(min_visible=1, crop_ratio=(1, 1)), each(500, 500), each(0.08, 0.1)
    start, end = each(10, 200), each(460, 240)
    crop = keeping_box(recipe, DRAWS, draw_crop(recipe, DRAWS, size, scale), size, scale, start, end)
    assert (crop.region_start <= start).all() and (end <= crop.region_start + crop.region_size).all()
    assert (crop.region_size[0] == crop.region_size[1]).all() and (crop.region_start + crop.region_size <= 500).all()
