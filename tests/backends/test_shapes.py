"""Property tests of awkward geometry, on noise, which hides no error."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dali_foraug import Recipe
from dali_foraug.plan.crops import draw_crop
from dali_foraug.plan.draws import Draws, key_of
from dali_foraug.plan.scene import Scene, draw_flips, draw_placement
from dali_foraug.plan.sequence import draw_operations
from tests import pillow_statement as pillow
from tests.backends.running import Case, run

sides = st.sampled_from([1, 2, 3, 7, 8, 31, 33, 64, 97])
sizes = st.tuples(sides, sides)
recipes = st.builds(
    Recipe,
    image_size=st.sampled_from([8, 9, 35, 70, (9, 40)]),
    crop=st.sampled_from(["random-resized", "simple", "center", "squash"]),
    interpolation=st.sampled_from(["bicubic", "random"]),
    vertical_flip=st.just(0.5),
    order=st.sampled_from(["paste-crop", "crop-paste"]),
    feather=st.sampled_from([0, 0.3, 4, 64]),
    jut_out=st.sampled_from([0, 0.5, 1]),
    cell=st.sampled_from([None, 0, 8]),
)
samples = st.tuples(
    sizes, sizes, st.sampled_from([0, 1e-3, 0.05, 0.5, 8]), st.sampled_from(["soft", "blocks", "full", "empty"])
)


def drawn(recipe, specs, seed):
    """A scene and its sources, from (canvas size, foreground size, ratio, kind of mask) for each sample."""
    random, sources = np.random.default_rng(seed), []
    for canvas_size, (height, width), _, kind in specs:
        foreground = random.integers(0, 256, (height, width, 4), np.uint8)
        if kind != "soft":
            cells = random.random((height // 5 + 1, width // 5 + 1)) < {"blocks": 0.7, "full": 1, "empty": 0}[kind]
            foreground[..., 3] = 255 * cells.repeat(5, 0).repeat(5, 1)[:height, :width]
        sources.append((random.integers(0, 256, (*canvas_size, 3), np.uint8), foreground))
    canvas_sizes, foreground_sizes, ratios, _ = (np.array(each).T for each in zip(*specs, strict=True))
    draws, after_crop = Draws(key_of(seed, np.arange(len(specs)))), recipe.order == "crop-paste"
    crop = draw_crop(recipe, draws, canvas_sizes, np.array(recipe.crop_scale)[:, None])
    placement = draw_placement(
        recipe,
        draws,
        canvas_size=crop.size if after_crop else canvas_sizes,
        foreground_size=foreground_sizes,
        mean_alpha=np.array([foreground[..., 3].mean() / 255 for _, foreground in sources]),
        ratios=np.array([ratios, ratios]),
        random_cut=True,
        after_crop=after_crop,
    )
    return Scene(crop, placement, draw_flips(recipe, draws), draw_operations(recipe, draws, crop.size)), sources


def check(backend, scene, sources, own_alpha=False):
    case = Case.of(scene, sources, own_alpha)
    np.testing.assert_equal(backend(case), run("simd", case))
    plain = replace(scene, operations=None)
    case = Case.of(plain, sources, own_alpha)
    for i, (image, mask) in enumerate(zip(*run("simd", case), strict=True)):
        expected_image, expected_mask = pillow.render(plain, i, *sources[i])
        assert pillow.psnr(image, expected_image) >= 36
        assert pillow.psnr(mask, expected_mask) >= 36
    return case


@settings(max_examples=60)
@given(recipes, st.lists(samples, min_size=1, max_size=4), st.integers(0, 1000), st.booleans())
def test_any_ragged_batch(backend, recipe, specs, seed, own_alpha):
    check(backend, *drawn(recipe, specs, seed), own_alpha)


@pytest.mark.parametrize(
    ("spec", "changes", "reached"),
    [
        (((40, 50), (30, 30), 0, "full"), {}, lambda p, t: (p.box_size == 1).all()),
        (((60, 60), (400, 2), 0.01, "soft"), {}, lambda p, t: (p.box_size[1] == 1).all()),
        (((20, 30), (25, 25), 30, "blocks"), {}, lambda p, t: (p.resized > p.box_size).all()),
        (((64, 64), (900, 700), 0.004, "blocks"), {}, lambda p, t: (p.foreground_size > 100 * p.resized).all()),
        (
            ((1500, 1100), (9, 9), 0.2, "full"),
            {"crop": "center"},
            lambda p, t: t["background"]["window_size"].min() > 1000,
        ),
        (((40, 40), (20, 20), 0.3, "empty"), {}, lambda p, t: not t["object"]["count"].any()),
        (((90, 90), (9, 9), 0.01, "full"), {"crop_scale": (0.05, 0.1)}, lambda p, t: not t["object"]["count"].all()),
    ],
    ids=["one pixel", "thin", "larger than the background", "shrunk object", "shrunk crop", "empty", "crop misses"],
)
def test_named_extremes(backend, spec, changes, reached):
    scene, sources = drawn(Recipe(image_size=16, **changes), [spec] * 3, seed=0)
    assert reached(scene.placement, check(backend, scene, sources).table)


def test_an_opaque_foreground_needs_no_alpha_channel(backend):
    scene, sources = drawn(Recipe(image_size=24, order="crop-paste"), [((40, 40), (20, 30), 0.3, "full")], seed=0)
    case = Case.of(scene, sources, own_alpha=True)
    np.testing.assert_equal(backend(replace(case, foregrounds=[case.foregrounds[0][..., :3].copy()])), backend(case))
