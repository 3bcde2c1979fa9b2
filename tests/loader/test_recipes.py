"""The recipes' newer fields through the loader, and the bytes of the released ones."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from timm.data import create_transform
from torchvision.transforms import functional

from dali_foraug import Recipe
from dali_foraug.demo import ORIGINALS
from tests import pillow_statement as pillow
from tests.loader.samples import samples

RELEASED = [
    ({}, "a1abe3e64e818038"),
    ({"order": "crop-paste", "crop": "simple", "color_jitter": 1.0, "original_prob": 0.0}, "12431c930153c3a5"),
    ({"crop": "center", "crop_pct": 0.875, "three_augment": False, "feather": 9.0, "repeats": 2}, "99bb99500d2aad4e"),
    ({"cutmix": 1.0, "color_jitter": 0.0}, "d13a63c9c69b150a"),
]


@pytest.mark.parametrize(("options", "digest"), RELEASED)
def test_a_released_recipe_gives_the_bytes_that_the_first_release_gave(small, options, digest):
    """Never rewrite these values."""
    loader = small(recipe=Recipe(image_size=40, **options), seed=3)
    served = b"".join(pixels for _ in range(4) for _, pixels in samples(loader))
    assert hashlib.sha256(served).hexdigest()[:16] == digest


def first_batch(small, pack, recipe, **options):
    return next(iter(small(pack, recipe=recipe, batch_size=6, decoder="builtin", **options)))[0]


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_erasing_puts_normal_noise_into_one_box(small, demo_pack, mode, dtype):
    plain, erased = (first_batch(small, demo_pack, Recipe(erase=p, erase_mode=mode), dtype=dtype) for p in (0, 1))
    patches = []
    for before, after in zip(plain.float(), erased.float(), strict=True):
        rows, columns = torch.nonzero((before != after).any(0)).T
        patches.append(after[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1].flatten(1))
        assert 0.019 < patches[-1].shape[1] / 224**2 < 0.34
    values = torch.cat(patches, 1).numpy()
    if mode == "pixel":
        assert stats.kstest(values.ravel()[::7], "norm").pvalue > 1e-3
        assert np.abs(np.corrcoef([*values[:, 1:], values[0, :-1]]) - np.eye(4)).max() < 0.03
        assert not torch.equal(patches[0][:, :99], patches[1][:, :99])
    else:
        assert all((patch == patch[:, :1]).all() for patch in patches)
        assert len(np.unique(values)) > 12 if mode == "rand" else not values.any()


def test_erased_bytes_are_the_nearest_to_the_erased_floats(small, demo_pack):
    recipe = Recipe(erase=1, erase_count=2)
    levels, floats = (first_batch(small, demo_pack, recipe, dtype=dtype) for dtype in (torch.uint8, torch.float32))
    mean, std = (torch.tensor(each)[:, None, None] for each in (recipe.mean, recipe.std))
    assert (levels - (255 * (floats * std + mean)).clamp(0, 255)).abs().max() < 0.501


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize(
    ("size", "crop", "crop_pct"), [((160, 224), "center", 0.875), ((96, 64), "squash", 0.9), (192, "squash", 1.0)]
)
def test_validation_matches_timms(small, demo_pack, size, crop, crop_pct, interpolation):
    recipe = Recipe.evaluation(image_size=size, crop=crop, crop_pct=crop_pct, interpolation=interpolation)
    options = {"crop_pct": crop_pct, "crop_mode": crop, "interpolation": interpolation, "normalize": False}
    transform = create_transform((3, *recipe.output_size), **options)
    ((images, _),) = small(demo_pack, split="val", recipe=recipe)
    for image, path in zip(images, sorted(ORIGINALS.glob("val/*/*")), strict=True):
        assert pillow.psnr(image.numpy(), transform(Image.open(path).convert("RGB")).numpy()) >= 55


@pytest.mark.parametrize(("crop", "resize"), [(192, 232), (192, 236), (160, 212)])
def test_a_crop_pct_given_as_a_quotient_resizes_to_its_divisor(small, demo_pack, crop, resize):
    ((images, _),) = small(demo_pack, split="val", recipe=Recipe.evaluation(image_size=crop, crop_pct=crop / resize))
    photo = Image.open(min(ORIGINALS.glob("val/*/*")))
    expected = functional.center_crop(functional.resize(photo, resize, Image.BICUBIC), crop)
    assert pillow.psnr(images[0].numpy(), functional.pil_to_tensor(expected).numpy()) >= 55


def test_min_visible_leaves_no_sample_without_its_object(small, demo_pack):
    def empty_masks(recipe):
        loader = small(demo_pack, recipe=recipe, batch_size=6, outputs=("masks",), decoder="builtin")
        return sum(int((masks.flatten(1).amax(1) == 0).sum()) for _ in range(40) for (masks,) in loader)

    recipe = Recipe(original_prob=0, image_size=32, size_factor=0.3)
    assert empty_masks(recipe) > 10
    assert empty_masks(replace(recipe, min_visible=0.6)) == 0


def test_deits_recipe_serves_and_resumes_alike_on_both_decoders(small, seekable_pack):
    options = {"recipe": Recipe.deit(image_size=(16, 24)), "outputs": ("images", "labels"), "dtype": torch.float32}
    first, second = (small(seekable_pack, decoder=decoder, **options) for decoder in ("dali", "builtin"))
    batches = iter(first)
    images, labels = next(batches)
    assert (images.shape, labels.shape) == ((4, 3, 16, 24), (4, 3))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    torch.testing.assert_close(list(second), list(batches), rtol=0, atol=0)
