import numpy as np
import pytest
from nvidia.dali import fn
from PIL import Image, ImageFilter
from scipy import stats

from dali_foraug import Recipe
from dali_foraug import fn as foraug
from dali_foraug.demo import FORNET
from tests.fn.drawn import blotches
from tests.fn.graphs import decoded, fed, needs_webp_alpha, pair_files, run, same

CENTRED = Recipe(size_jitter=0, bates=0, feather=0)
CANVAS = np.zeros((120, 160, 3), np.uint8)
HALF_CLEAR = np.full((20, 20, 4), 255, np.uint8)
HALF_CLEAR[5:15, :, 3] = 0


def pasted_by_pillow(foreground_file, background_file, share):
    foreground, image = Image.open(foreground_file).convert("RGBA"), Image.open(background_file).convert("RGB")
    scale = np.sqrt(share * image.width * image.height / (np.asarray(foreground)[..., 3].sum() / 255))
    width, height = (round(side * scale) for side in foreground.size)
    # Rows first. In one call, some releases of Pillow choose the order by the sizes.
    foreground = foreground.convert("RGBa").resize((width, foreground.height)).resize((width, height)).convert("RGBA")
    at = [round((outer - inner) / 2) for outer, inner in zip(image.size, foreground.size, strict=True)]
    mask = Image.new("L", image.size)
    mask.paste(foreground.getchannel("A"), at)
    image.paste(foreground.convert("RGB"), at, foreground.getchannel("A"))
    return np.asarray(image, int), np.asarray(mask, int)


def assert_matches_pillow(foregrounds, backgrounds):
    def graph():
        pair = decoded(foregrounds, backgrounds)
        return foraug.recombine(*pair, foreground_ratio=0.05, recipe=CENTRED, return_masks=True)

    for *files, image, mask in zip(foregrounds, backgrounds, *run(graph, batch_size=len(foregrounds)), strict=True):
        wanted_image, wanted_mask = pasted_by_pillow(*files, 0.05)
        assert np.abs(mask - wanted_mask).max() <= 2, files
        assert np.abs(image - wanted_image).max() <= 4, files
        assert np.abs(image - wanted_image)[wanted_mask > 0].mean() < 0.5, files


@needs_webp_alpha
def test_fornets_files_match_pillow():
    foregrounds, backgrounds = pair_files(FORNET)
    assert_matches_pillow(foregrounds, backgrounds[::-1])


@needs_webp_alpha
def test_real_photos_match_pillow(real_data):
    foregrounds, backgrounds = pair_files(real_data / "fornet-sample")
    assert_matches_pillow(foregrounds[:48:4], backgrounds[-48::4])


@needs_webp_alpha
def test_an_opaque_webp_and_a_grey_jpeg_share_a_batch_with_others(tmp_path):
    rng = np.random.default_rng(0)
    blotches(rng, 50, 40).convert("RGBA").save(tmp_path / "opaque.WEBP")
    blotches(rng, 200, 150).convert("L").save(tmp_path / "grey.JPEG")
    foregrounds, backgrounds = (files[:2] for files in pair_files())
    foregrounds.insert(1, str(tmp_path / "opaque.WEBP"))
    backgrounds.insert(1, str(tmp_path / "grey.JPEG"))
    inputs, _ = run(lambda: decoded(foregrounds, backgrounds), batch_size=3)
    assert [each.shape[2] for each in inputs] == [4, 3, 4]
    assert_matches_pillow(foregrounds, backgrounds)


def masks_of(steps=1, batch_size=100, **options):
    def graph():
        return foraug.recombine(fed(HALF_CLEAR), fed(CANVAS), return_masks=True, **options)[1]

    return np.array(run(graph, steps, batch_size=batch_size)[0]) / 255


def test_shares_and_positions_are_uniform():
    masks = masks_of(4, foreground_ratio=0.05, background_ratio=0.15, recipe=Recipe(feather=0))
    low, high = 0.05 * 0.7, 0.15 * 1.3
    assert stats.kstest(masks.mean(axis=(1, 2)), "uniform", (low, high - low)).pvalue > 0.01
    for across in (1, 2):
        covered = masks.any(axis=across)
        before, after = covered.argmax(axis=1), covered[:, ::-1].argmax(axis=1)
        assert stats.kstest(before / (before + after), "uniform").pvalue > 0.01


def test_without_ratios_the_object_keeps_its_size():
    (mask,) = masks_of(batch_size=1, recipe=CENTRED)
    assert np.array_equal(mask[50:70, 70:90] * 255, HALF_CLEAR[..., 3]) and mask.sum() == 200


def test_ratios_may_differ_by_sample():
    def graph():
        ratio = fn.random.uniform(range=[0.05, 0.3])
        pair = fed(HALF_CLEAR), fed(CANVAS)
        return ratio, foraug.recombine(*pair, background_ratio=ratio, recipe=CENTRED, return_masks=True)[1]

    ratios, masks = run(graph, 4)
    assert np.allclose(np.mean(masks, axis=(1, 2)) / 255, ratios, rtol=0.04)


def test_feathering_is_pillows_blur_at_some_sigma_in_range():
    sigmas, alpha = np.linspace(0.3, 3, 55), Image.fromarray(HALF_CLEAR[..., 3])
    blurred = np.array([np.asarray(alpha.filter(ImageFilter.GaussianBlur(sigma)), int) for sigma in sigmas.tolist()])
    masks = masks_of(batch_size=40, recipe=Recipe(size_jitter=0, bates=0, feather=3))[:, 50:70, 70:90] * 255
    errors = np.abs(masks[:, None] - np.maximum(2 * blurred - 255, 0)).mean(axis=(2, 3))
    assert errors.min(axis=1).max() < 1.5
    assert np.ptp(sigmas[errors.argmin(axis=1)]) > 2


def test_a_wholly_clear_foreground_leaves_the_background():
    background = np.asarray(blotches(np.random.default_rng(0), 30, 20))
    (images,) = run(lambda: foraug.recombine(fed(HALF_CLEAR * np.uint8([1, 1, 1, 0])), fed(background)))
    assert same(images, [background] * 8)


@pytest.mark.parametrize("chance", [0.0, 0.15, 1.0])
def test_in_a_branch_each_sample_keeps_its_own_ratio(chance):
    def graph():
        foregrounds, images = fed(HALF_CLEAR), fed(CANVAS, "HWC")
        ratio, taken = fn.random.uniform(range=[0.05, 0.3]), fn.random.coin_flip(probability=chance)
        if taken:
            images = foraug.recombine(foregrounds, images, foreground_ratio=ratio, recipe=CENTRED)
        return images, ratio, taken

    images, ratios, taken = map(np.array, run(graph, 20, batch_size=4, enable_conditionals=True))
    assert np.allclose(images.mean(axis=(1, 2, 3)) / 255, ratios * taken, rtol=0.04)
    if 0 < chance < 1:
        assert 3 < taken.reshape(20, 4).any(axis=1).sum() < 17  # steps with an empty branch lie between the others


@needs_webp_alpha
def test_between_stock_operators_and_twice_in_one_graph():
    def graph():
        foregrounds, backgrounds = decoded(*pair_files())
        backgrounds = fn.resize(backgrounds, size=[64, 96])
        once, first = foraug.recombine(fn.flip(foregrounds), backgrounds, foreground_ratio=0.1, return_masks=True)
        twice, second = foraug.recombine(foregrounds, once, foreground_ratio=0.1, return_masks=True)
        return backgrounds, fn.flip(twice), first, second

    backgrounds, flipped, first, second = map(np.array, run(graph, 2))
    changed = (flipped[:, :, ::-1] != backgrounds).any(axis=3)
    assert not changed[(first == 0) & (second == 0)].any()
    assert changed[first == 255].mean() > 0.95 and changed[second == 255].mean() > 0.95
