"""Each operation of each policy against timm's or torchvision's own function, and on every back end."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import Image
from timm.data import auto_augment as timm
from torchvision.transforms import InterpolationMode, TrivialAugmentWide
from torchvision.transforms.autoaugment import _apply_op
from torchvision.transforms.functional import adjust_hue

from dali_foraug import Recipe
from dali_foraug._engine.backends.levels import normal_noise, normalised_levels
from dali_foraug._engine.plan import policies
from dali_foraug._engine.plan.crops import Crop
from dali_foraug._engine.plan.operations import Kind, operations_of
from dali_foraug._engine.plan.scene import Scene
from tests import pillow_statement as pillow
from tests.backends.running import Case, run
from tests.backends.test_fidelity import planned
from tests.backends.test_shapes import drawn

FILL = (124, 116, 104)
BY_LOOK_UP = ("AutoContrast", "Equalize", "Invert", "Posterize", "Solarize", "Identity")
PLAIN = {"three_augment": False, "color_jitter": 0, "original_prob": 0.5}
NO_OBJECT = np.zeros((1, 1, 4), np.uint8)


@pytest.fixture(scope="module")
def photos(photo_pack):
    """Crops of two shapes, and then a dull and a flat picture, which the histograms treat apart."""
    crops = [run("simd", Case.of(*planned(photo_pack, 6, image_size=size, **PLAIN)))[0] for size in (224, (97, 160))]
    return [*crops[0], *crops[1], crops[0][0] // 8 + 90, np.full((20, 30, 3), 77, np.uint8)]


def ours(choice, photos, strengths, signs, *, fill, bilinear, uniforms=0.0):
    sizes = np.array([photo.shape[:2] for photo in photos]).T
    drawn = policies.Drawn(strengths, strengths * signs, np.broadcast_to(uniforms, len(photos)), *sizes)
    operations = policies.chosen_operations({"": choice}, np.zeros(len(photos), int), drawn)
    operations["word"], operations["option"] = int.from_bytes(bytes(fill), "little"), bilinear
    scene = Scene(Crop.whole(sizes), operations=operations[:, None])
    return run("simd", Case.of(scene, [(photo, NO_OBJECT) for photo in photos]))[0]


def assert_close(name, images, expected):
    scores = [pillow.psnr(image, np.asarray(theirs)) for image, theirs in zip(images, expected, strict=True)]
    print(f"{name}: median {np.median(scores):.1f} dB, worst {min(scores):.1f}")
    if name.startswith(BY_LOOK_UP):
        assert min(scores) == 99
    assert np.median(scores) >= 45 and min(scores) >= 38


TIMM_CHOICES = [
    *zip(timm._RAND_TRANSFORMS, policies.RAND.values(), strict=True),
    *zip(timm._RAND_INCREASING_TRANSFORMS, policies.RAND_INCREASING.values(), strict=True),
    *policies.THREE_A.items(),
]


@pytest.mark.parametrize("filter", [Image.BICUBIC, Image.BILINEAR], ids=["bicubic", "bilinear"])
@pytest.mark.parametrize(("name", "choice"), dict(TIMM_CHOICES).items(), ids=dict(TIMM_CHOICES))
def test_timms_operations(photos, monkeypatch, name, choice, filter):
    most = 10 if name in policies.THREE_A else 15
    magnitudes = np.r_[0, 10, most, 9, np.random.default_rng(0).uniform(0, most, len(photos) - 4)]
    signs, expected = np.resize([1, -1], len(photos)), []
    monkeypatch.setattr(random, "uniform", lambda low, high: low + 0.7 * (high - low))
    for photo, magnitude, sign in zip(photos, magnitudes, signs, strict=True):
        monkeypatch.setattr(timm, "_randomly_negate", lambda value, sign=sign: sign * value)
        settings = {"img_mean": FILL, "interpolation": filter, "magnitude_max": most}
        expected.append(timm.AugmentOp(name, 1, float(magnitude), settings)(Image.fromarray(photo)))
    images = ours(choice, photos, magnitudes / 10, signs, fill=FILL, bilinear=filter == Image.BILINEAR, uniforms=0.7)
    assert_close(name, images, expected)


@pytest.mark.parametrize("name", TrivialAugmentWide()._augmentation_space(31))
def test_torchvisions_operations(photos, name):
    magnitudes, signed = TrivialAugmentWide()._augmentation_space(31)[name]
    for first in (0, 14, 28):
        steps, signs = (first + np.arange(len(photos))) % 31, np.resize([1, -1, -1], len(photos))
        amounts = magnitudes.expand(31).numpy()[steps].round(4) * (signs if signed else 1)  # its 16 is 15.999999
        expected = [
            _apply_op(Image.fromarray(photo), name, float(amount), InterpolationMode.BILINEAR, None)
            for photo, amount in zip(photos, amounts, strict=True)
        ]
        images = ours(policies.TRIVIAL_WIDE[name], photos, steps / 30, signs, fill=(0, 0, 0), bilinear=True)
        assert_close(name, images, expected)


def assert_hue_is_torchvisions(backend, colours, turns):
    sizes = np.tile(np.array(colours.shape[:2])[:, None], len(turns))
    scene = Scene(Crop.whole(sizes), operations=operations_of(len(turns), Kind.HUE, 255 * np.array(turns))[:, None])
    images, _ = backend(Case.of(scene, [(colours, NO_OBJECT)] * len(turns)))
    for image, turn in zip(images, turns, strict=True):
        assert np.array_equal(image, adjust_hue(Image.fromarray(colours), turn)), turn


def test_the_hue_is_torchvisions(backend):
    levels = [0, 1, 2, 17, 51, 85, 127, 128, 170, 204, 254, 255]  # greys, ties, and hues that are just on a step
    colours = np.array(list(product(levels, repeat=3)), np.uint8).reshape(48, 36, 3)
    assert_hue_is_torchvisions(backend, colours, [-0.5, -0.1, -0.003, 0, 0.004, 0.21, 0.5])


@pytest.mark.slow
def test_the_hue_is_torchvisions_for_every_colour(shipped):
    every = np.arange(1 << 24, dtype=np.uint32).view(np.uint8).reshape(16, 1024, 1024, 4)
    for colours, turn in zip(every, np.linspace(-0.5, 0.5, 16), strict=True):
        assert_hue_is_torchvisions(shipped, colours[..., :3], [turn])


RECIPES = [
    {"auto_augment": "rand-m9-n6-p0.9-mstd3-inc1", "interpolation": "random", "erase": 0.6, "erase_count": 3},
    {"auto_augment": "rand-m12-n3-p1-mmax30", "three_augment": False, "erase": 1, "erase_mode": "rand"},
    {"auto_augment": "ta_wide", "color_jitter": 0, "three_augment": False, "erase": 0.5, "erase_mode": "const"},
    {"auto_augment": "3a", "vertical_flip": 0.5, "order": "crop-paste"},
    {"color_jitter": (0.8, 0.8, 0.8, 0.5), "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5, "solarize_prob": 0.3},
]


@pytest.mark.parametrize("options", RECIPES, ids=str)
@pytest.mark.parametrize(("size", "channels_last"), [((8, 9), True), ((45, 70), False), ((20, 300), False)])
def test_every_backend_gives_the_same_bytes(backend, options, size, channels_last):
    recipe = Recipe(image_size=size, **options)
    case = Case.of(*drawn(recipe, [((60, 80), (30, 30), 0.3, "blocks")] * 24, seed=size[0]))
    case = replace(case, levels=normalised_levels(recipe), noise=normal_noise(), channels_last=channels_last)
    np.testing.assert_equal(backend(case), run("simd", case))


KINDS = [kind for kind in Kind if kind not in (Kind.NOTHING, Kind.ERASE)]


def operations_for(kinds, amount=0.9):
    """Values that suit every kind, and a coloured fill."""
    operations = operations_of(len(kinds), kinds, amount, 0.113, 0.207, 0.113, 1, -0.31)
    operations["values"][operations["kind"] == Kind.POSTERISE, 0] += 3
    operations["word"] = 0x2040C0
    return operations


@pytest.mark.parametrize("amount", [0.9, 1])
@pytest.mark.parametrize("size", [(1, 1), (1, 7), (5, 1), (2, 2), (3, 4), (19, 37)])
def test_every_kind_alone_matches_pillow(backend, size, amount):
    """It fails for a kind whose traits claim too little, and for one that tests/pillow_statement.py lacks."""
    operations = operations_for(KINDS, amount)[:, None]
    photo = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    scene = Scene(Crop.whole(np.tile(np.array(size)[:, None], len(KINDS))), operations=operations)
    images, _ = backend(Case.of(scene, [(photo, NO_OBJECT)] * len(KINDS)))
    for i, image in enumerate(images):
        assert np.abs(image.astype(int) - pillow.render(scene, i, photo, NO_OBJECT)[0]).max() <= 2, KINDS[i].name


@pytest.mark.parametrize("after", [[], [Kind.GREYSCALE], [Kind.SATURATION]], ids=str)
def test_any_two_kinds_give_together_what_they_give_one_at_a_time(backend, after):
    """The back ends put off and leave out operations by their traits, which must change nothing."""

    def applied(images, columns):
        sizes = np.array([image.shape[:2] for image in images]).T
        scene = Scene(Crop.whole(sizes), operations=np.stack(columns, axis=1))
        return backend(Case.of(scene, [(image, NO_OBJECT) for image in images]))[0]

    orders = [(*pair, *after) for pair in product(KINDS, repeat=2)]
    columns = [operations_for(kinds) for kinds in zip(*orders, strict=True)]
    images = [np.random.default_rng(0).integers(20, 230, (17, 19, 3), np.uint8)] * len(orders)
    together = applied(images, columns)
    for column in columns:
        images = applied(images, [column])
    assert [order for order, *both in zip(orders, together, images, strict=True) if not np.array_equal(*both)] == []


def test_sequences_and_their_masks_match_pillow(photo_pack):
    options = {"auto_augment": "rand-m7-n3-p1-mstd2-inc1", "order": "crop-paste", "interpolation": "random"}
    scene, sources = planned(photo_pack, 36, three_augment=False, **options)
    outputs, unmoved = (
        run("simd", Case.of(scene, sources)),
        run("simd", Case.of(replace(scene, operations=None), sources)),
    )
    expected = [pillow.render(scene, i, *pair) for i, pair in enumerate(sources)]
    images, masks = ([*map(pillow.psnr, *pair)] for pair in zip(outputs, zip(*expected, strict=True), strict=True))
    assert np.median(images) >= 45 and min(masks) >= 45
    moved = (scene.operations["kind"] == Kind.AFFINE).any(axis=1)
    assert [not np.array_equal(*pair) for pair in zip(outputs[1], unmoved[1], strict=True)] == moved.tolist()
