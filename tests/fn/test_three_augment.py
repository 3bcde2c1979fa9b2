from collections import Counter

import numpy as np
import pytest
from nvidia.dali import fn
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy import stats

from dali_foraug import Recipe
from dali_foraug import fn as foraug
from dali_foraug.errors import UsageError
from tests.fn.graphs import decoded, fed, pair_files, run, same

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 28, 3), np.uint8))


def test_each_effect_is_pillows_and_comes_a_third_of_the_time():
    options = [("grey", ImageOps.grayscale(NOISE).convert("RGB")), ("solarise", ImageOps.solarize(NOISE))]
    options += [("blur", NOISE.filter(ImageFilter.GaussianBlur(sigma / 100))) for sigma in range(10, 201)]
    wanted = np.array([np.asarray(image, np.int16) for _, image in options])
    (images,) = run(lambda: foraug.augment(fed(NOISE), recipe=Recipe(color_jitter=0)), 3, batch_size=100)
    errors = np.array([np.abs(image - wanted).mean(axis=(1, 2, 3)) for image in images])
    nearest = errors.argmin(axis=1)
    counts = Counter(options[each][0] for each in nearest)
    assert errors.min(axis=1).max() < 1
    assert len(counts) == 3 and stats.chisquare(list(counts.values())).pvalue > 0.01
    assert stats.kstest(nearest[nearest >= 2] - 2, "uniform", (0, 190)).pvalue > 0.01


def test_jitter_is_pillows_three_steps_with_uniform_factors():
    # Far from 0 and 255, where the steps commute, so the three factors can be read back.
    pale = NOISE.point(lambda level: 70 + level // 4)
    recipe = Recipe(three_augment=False)
    (images,) = run(lambda: foraug.augment(fed(pale), recipe=recipe), batch_size=150)
    factors = np.array([_parts(image) / _parts(pale) for image in images])
    factors[:, 1:] /= factors[:, :-1].copy()
    for column in factors.T:
        assert stats.kstest(column, "uniform", (0.7, 0.6)).pvalue > 0.001
    for image, found in zip(images, factors.tolist(), strict=True):
        wanted = pale
        for step, factor in zip(
            (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), found, strict=True
        ):
            wanted = step(wanted).enhance(factor)
        assert np.abs(image - np.asarray(wanted, int)).mean() < 2


def _parts(image):
    """Mean grey, which brightness scales; its spread, which contrast also does; and colourfulness, which all do."""
    pixels = np.asarray(image, float)
    grey = pixels @ [0.299, 0.587, 0.114]
    return np.array([grey.mean(), grey.std(), (pixels - grey[..., None]).std()])


def test_with_both_off_ragged_images_pass_unchanged():
    def graph():
        images = decoded(*pair_files())[1]
        return images, foraug.augment(images, recipe=Recipe(three_augment=False, color_jitter=0))

    before, after = run(graph)
    assert len({each.shape for each in before}) > 1 and same(before, after)


def test_in_both_branches_of_nested_conditionals():
    def graph():
        images, outer, inner = fed(NOISE, "HWC"), fn.random.coin_flip(), fn.random.coin_flip()
        if outer:
            if inner:
                images = foraug.augment(images)
        else:
            images = foraug.augment(images)
        return images, outer, inner

    images, outer, inner = map(np.array, run(graph, 12, batch_size=3, enable_conditionals=True))
    assert np.array_equal((images == np.asarray(NOISE)).all(axis=(1, 2, 3)), outer & (1 - inner))


def test_augment_applies_the_policy_and_erases():
    photo = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    plain = {"three_augment": False, "color_jitter": 0}
    (erased,) = run(lambda: foraug.augment(fed(photo), recipe=Recipe(erase=1, erase_mode="const", **plain)))
    for image in erased:
        changed = (image != photo).any(axis=2)
        assert changed.any() and (image[changed] == (124, 116, 104)).all()
    (images,) = run(lambda: foraug.augment(fed(photo), recipe=Recipe(auto_augment="rand-n1-p1", **plain)), 16)
    assert any(np.array_equal(image, 255 - photo) for image in images)
    assert any((image[:, -27:] == (124, 116, 104)).all() for image in images)  # moved by 45% of its width


@pytest.mark.parametrize("options", [{"auto_augment": "rand"}, {"erase": 0.25}])
def test_the_reader_points_to_augment(pack, options):
    with pytest.raises(UsageError, match=rf"reader does not apply {next(iter(options))}.*fn\.augment"):
        run(lambda: foraug.reader(pack, epochs=1, recipe=Recipe(**options)))


def test_augment_refuses_to_mix():
    with pytest.raises(UsageError, match="does not mix or smooth"):
        run(lambda: foraug.augment(fed(np.zeros((4, 4, 3), np.uint8)), recipe=Recipe.deit()))
