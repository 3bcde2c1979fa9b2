"""Property tests of awkward geometry, on noise, which hides no error."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dali_foraug import Recipe
from dali_foraug._engine.backends import native
from dali_foraug._engine.backends.levels import NOISE_LEVELS
from dali_foraug._engine.plan.crops import Crop, draw_crop
from dali_foraug._engine.plan.draws import Draws, key_of
from dali_foraug._engine.plan.operations import Kind, operations_of
from dali_foraug._engine.plan.scene import Scene, draw_flips, draw_placement
from dali_foraug._engine.plan.sequence import draw_operations
from dali_foraug.recipe import ERASE_MODES
from tests import pillow_statement as pillow
from tests.backends.running import POISON, Case, CudaOnHost, ExactlySized, run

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


# A sigma too small to change anything, and then one for each radius of a blur's box.
SIGMAS = [1e-4, *(np.sqrt(radius * (radius + 1)) + 0.3 for radius in range(64))]
NARROW = [*range(1, 10), 31, 32, 33]


def test_the_feather_at_every_radius_and_narrow_size(backend):
    scene, sources = drawn(Recipe(image_size=48, order="crop-paste"), [((9, 9), (40, 40), 0.6, "soft")], seed=0)
    sources[0][1][..., 3] |= 0xA0  # since a feathered alpha below a half pastes nothing
    case = Case.of(scene, sources)
    sizes = [*zip(NARROW, NARROW[::-1], strict=True), (45, 46)]
    trials = [(sigma, size) for sigma in SIGMAS[:10] for size in sizes] + [(sigma, (37, 46)) for sigma in SIGMAS[10:]]
    table = case.table.repeat(len(trials))
    table["feather_sigma"], table["object"]["count"] = zip(*trials, strict=True)
    table["patch_at"] = 1
    lists = case.backgrounds * len(trials), case.foregrounds * len(trials)
    case = Case(table, case.operations.repeat(len(trials), 0), *lists, case.masks)
    expected = run("simd", case)
    assert all(mask.any() for mask in expected[1])
    np.testing.assert_equal(backend(case), expected)


def whole_images(sizes, *columns):
    """Noise of these sizes, which only goes through the operations."""
    random = np.random.default_rng(0)
    sources = [(random.integers(0, 256, (*size, 3), np.uint8), np.zeros((1, 1, 4), np.uint8)) for size in sizes]
    return Case.of(Scene(Crop.whole(np.array(sizes).T), operations=np.stack(columns, axis=1)), sources)


def test_the_blur_at_every_radius_and_narrow_size(backend):
    sizes = [*zip(NARROW, NARROW[::-1], strict=True), (8, 12), (3, 530), (530, 4)]
    trials = [(sigma, size) for sigma in SIGMAS[:4] for size in sizes] + [(sigma, (7, 10)) for sigma in SIGMAS[4:]]
    sigmas, sizes = zip(*trials, strict=True)
    case = whole_images(sizes, operations_of(len(trials), Kind.BLUR, sigmas))
    np.testing.assert_equal(backend(case), run("simd", case))


@pytest.mark.parametrize("width", [511, 512, 513])
def test_rows_about_as_long_as_shared_memory_holds(backend, width):
    recipe = Recipe(image_size=(22, 401), crop="squash", jut_out=0)
    case = Case.of(*drawn(recipe, [((22, width), (21, width), 0.5, "blocks")], seed=0))
    assert [images[0].shape[1] for images in (case.backgrounds, case.foregrounds)] == [width, width]
    np.testing.assert_equal(backend(case), run("simd", case))


@pytest.fixture(params=["cuda-on-host", pytest.param("gpu", marks=pytest.mark.gpu)])
def cuda_placed(request):
    if request.param == "gpu":
        return partial(run_placed, "gpu")
    return partial(request.getfixturevalue("sanitized").call, run_placed, request.param)


# The strides of an image of this height, width and number of channels.
STRIDES = {
    "packed": lambda height, width, channels: (width * channels, channels, 1),
    "a window": lambda height, width, channels: (width * channels + 7, channels, 1),
    "four bytes a pixel": lambda height, width, channels: (4 * width + 8, 4, 1),
    "planes": lambda height, width, channels: (width, 1, height * width),
    "backwards": lambda height, width, channels: (-width * channels, -channels, -1),
}


def run_placed(name, case, layout, offset):
    """Each input starts `offset` bytes into its allocation and ends with it. So do the outputs, in elements."""
    backend, upload, download = CudaOnHost(), np.array, np.asarray
    if name == "gpu":
        import cupy

        cupy.cuda.set_allocator(None)
        backend, upload, download = ExactlySized(0), cupy.asarray, cupy.asnumpy
    kept = []

    def address_of(host_bytes):
        kept.append(upload(host_bytes))
        return kept[-1].data.ptr if name == "gpu" else kept[-1].ctypes.data

    def record_of(image):
        strides = STRIDES[layout](*image.shape)
        places = np.tensordot(strides, np.indices(image.shape), 1)
        first = offset - places.min()
        memory = np.full(first + places.max() + 1, POISON, np.uint8)
        memory[first + places] = image
        return address_of(memory) + first, strides, image.shape[:2], image.shape[2], 0

    inputs = [np.array([*map(record_of, images)], native.IMAGE) for images in (case.backgrounds, case.foregrounds)]
    pixels, element_size = int(case.table["background"]["count"].prod(axis=1).sum()), case.levels.itemsize
    images_at, masks_at = (
        address_of(np.full((offset + count) * size, POISON, np.uint8)) + offset * size
        for count, size in ((3 * pixels, element_size), (pixels, 1))
    )
    target = native.Target(images_at, masks_at, pixels, case.levels, case.channels_last, case.noise)
    backend.render(native.Work(case.table, case.operations, *inputs, case.masks), target)
    images, masks = map(download, kept[-2:])
    assert (images[: offset * element_size] == POISON).all() and (masks[:offset] == POISON).all()
    return images.view(case.levels.dtype)[offset:], masks[offset:]


def assert_placing_changes_nothing(cuda_placed, case, layout):
    expected = [np.concatenate([each.ravel() for each in outputs]) for outputs in run("simd", case)]
    for offset in range(4):
        np.testing.assert_equal(list(cuda_placed(case, layout, offset)), expected)


@pytest.mark.parametrize("own_alpha", [False, True])
@pytest.mark.parametrize("layout", STRIDES)
def test_inputs_of_any_strides_and_alignment(cuda_placed, layout, own_alpha):
    specs = [((5, width), (6, width), 0.5, "soft") for width in (*NARROW, 70)]
    case = Case.of(*drawn(Recipe(image_size=(9, 11), crop="squash"), specs, seed=0), own_alpha)
    assert_placing_changes_nothing(cuda_placed, case, layout)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
def test_outputs_of_any_size_type_and_alignment(cuda_placed, dtype, channels_last):
    sizes = [(4, 8), *((3, width) for width in NARROW), (1, 1), (5, 4)]
    heights, widths = np.array(sizes).T
    erasures = operations_of(len(sizes), Kind.ERASE, heights // 2, widths // 2, (heights + 1) // 2, (widths + 1) // 2)
    erasures["option"] = ERASE_MODES.index("pixel")
    kinds = np.resize([Kind.CONTRAST, Kind.EQUALISE, Kind.SATURATION], len(sizes))
    case = whole_images(sizes, operations_of(len(sizes), kinds, 1.3), erasures)
    random = np.random.default_rng(1)
    levels, noise = (random.integers(np.iinfo(dtype).max, size=(3, n), dtype=dtype) for n in (256, NOISE_LEVELS))
    case = replace(case, levels=levels, noise=noise, channels_last=channels_last)
    assert_placing_changes_nothing(cuda_placed, case, "packed")


def test_stages_in_any_order(backend):
    """The GPU applies a stage early, late or to the table of levels, depending on those around it."""
    amounts = {Kind.BRIGHTNESS: 1.3, Kind.SATURATION: 0.6, Kind.CONTRAST: 1.4, Kind.AUTOCONTRAST: 0, Kind.BLUR: 1}
    orders = list(product([*amounts.items(), (Kind.SHARPNESS, 1.7)], repeat=3))
    columns = [operations_of(len(orders), *zip(*column, strict=True)) for column in zip(*orders, strict=True)]
    case = whole_images([(5, 7)] * len(orders), *columns)
    np.testing.assert_equal(backend(case), run("simd", case))
