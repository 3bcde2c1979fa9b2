"""The kernels against the Pillow statement, on photos, under every option."""

from dataclasses import replace

import numpy as np
import pytest

from dali_foraug import Recipe
from dali_foraug._engine.plan.crops import Crop
from dali_foraug._engine.plan.operations import Kind
from dali_foraug._engine.plan.planner import Planner
from dali_foraug._engine.plan.scene import Scene
from dali_foraug._engine.plan.selection import Selection
from dali_foraug.pack import Pack
from tests import pillow_statement as pillow
from tests.backends.running import Case, run

OPTIONS = [
    {},
    {"original_prob": 0.5},
    {"original_prob": 1.0},
    {"background": "same-class", "max_infill": 0.3},
    {"background": "own", "foreground_size": "mean", "size_jitter": 0},
    {"foreground_size": "min", "size_factor": 0.1},
    {"foreground_size": "max", "size_factor": 6},
    {"background": "other-classes", "size_factor": 0},
    {"bates": -3, "jut_out": 0.6},
    {"bates": 0, "feather": 0},
    {"bates": 4, "feather": 20},
    {"cell": 0},
    {"cell": 5, "order": "crop-paste"},
    {"order": "crop-paste", "jut_out": 1},
    {"order": "crop-paste", "crop": "simple"},
    {"crop": "simple"},
    {"crop": "center", "crop_pct": 0.875},
    {"image_size": 57},
    {"image_size": (96, 200), "crop_ratio": (1.5, 3), "interpolation": "random", "vertical_flip": 0.5},
    {"image_size": (160, 90), "crop": "simple", "order": "crop-paste", "interpolation": "bilinear", "vertical_flip": 1},
    {"image_size": (100, 120), "crop": "squash", "crop_pct": 0.9},
    {"min_visible": 0.9},
    {"image_size": 384, "crop_scale": (0.02, 0.3)},
]


def planned(pack, count, **options):
    planner = Planner(
        Selection(Pack(pack), "train"), Recipe(**{"original_prob": 0, **options}), seed=1, epochs=1, training=True
    )
    plan = planner.plan_positions(*np.divmod(np.arange(count), planner.split.num_images))
    return plan.scene, [pillow.sources(planner.split, plan, i) for i in range(count)]


def scores(scene, sources, outputs):
    """PSNR by sample, of the images and of the masks."""
    expected = [pillow.render(scene, i, *pair) for i, pair in enumerate(sources)]
    return [
        list(map(pillow.psnr, ours, theirs)) for ours, theirs in zip(outputs, zip(*expected, strict=True), strict=True)
    ]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_recombination_and_crop_match_pillow(photo_pack, options):
    scene, sources = planned(photo_pack, 24, three_augment=False, color_jitter=0, **options)
    for psnr in scores(scene, sources, run("simd", Case.of(scene, sources))):
        assert np.median(psnr) >= 55
        assert min(psnr) >= 45


@pytest.mark.parametrize("jitter", [0, 0.3, 1])
def test_colour_steps_match_pillow(photo_pack, jitter):
    scene, sources = planned(photo_pack, 36, color_jitter=jitter)
    sizes = np.array([canvas.shape[:2] for canvas, _ in sources]).T
    scene = Scene(Crop.whole(sizes), flips=scene.flips, operations=scene.operations)
    psnr = np.array(scores(scene, sources, run("simd", Case.of(scene, sources)))[0])
    blurred = scene.operations["kind"][:, 0] == Kind.BLUR
    assert np.median(psnr) == 99 and set(psnr[~blurred]) == {99}
    assert psnr.min() >= 55  # one level off everywhere would be 48


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_backend_matches_pillow_and_the_shipped_library(backend, demo_pack, options):
    scene, sources = planned(demo_pack, 3, **options)
    case = Case.of(scene, sources)
    outputs = backend(case)
    assert min(scores(scene, sources, outputs)[0]) >= 45
    np.testing.assert_equal(outputs, run("simd", case))


def test_every_backend_matches_on_real_photos(backend, real_pack):
    scene, sources = planned(real_pack, 24, original_prob=0.2)
    case = Case.of(scene, sources)
    outputs = backend(case)
    assert min(scores(scene, sources, outputs)[0]) >= 45
    np.testing.assert_equal(outputs, run("simd", case))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_output_types_and_layouts(backend, demo_pack, dtype, channels_last):
    case = Case.of(*planned(demo_pack, 2, image_size=37))
    levels = np.random.default_rng(0).uniform(0, 255, (3, 256)).astype(dtype)
    expected = levels[np.arange(3), np.array(run("simd", case)[0])]
    images, _ = backend(replace(case, levels=levels, channels_last=channels_last))
    np.testing.assert_array_equal(images, expected if channels_last else expected.transpose(0, 3, 1, 2))


def test_the_bounds_would_catch_a_shift_of_one_pixel(demo_pack):
    scene, sources = planned(demo_pack, 12, three_augment=False, color_jitter=0)
    shifted = replace(scene, placement=replace(scene.placement, position=scene.placement.position + 1))
    assert np.median(scores(scene, sources, run("simd", Case.of(shifted, sources)))[0]) < 45
