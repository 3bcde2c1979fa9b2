"""The hue and the effects that have chances of their own, in a user's graph."""

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps
from torchvision.transforms.functional import adjust_hue

from dali_foraug import Recipe
from dali_foraug import fn as foraug
from dali_foraug.errors import UsageError
from tests.fn.graphs import fed, run

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 28, 3), np.uint8))
EFFECTS = {
    "grayscale_prob": [ImageOps.grayscale(NOISE).convert("RGB")],
    "gaussian_blur_prob": [NOISE.filter(ImageFilter.GaussianBlur(sigma / 100)) for sigma in range(10, 201)],
    "solarize_prob": [ImageOps.solarize(NOISE)],
}


def augmented(**options):
    recipe = Recipe(**{"three_augment": False, "color_jitter": 0} | options)
    return run(lambda: foraug.augment(fed(NOISE), recipe=recipe, seed=0), 1, batch_size=16)[0]


@pytest.mark.parametrize("field", EFFECTS)
def test_augment_applies_each_effect(field):
    wanted = np.array(EFFECTS[field], np.int16)
    assert all(np.abs(image - wanted).mean(axis=(1, 2, 3)).min() < 0.5 for image in augmented(**{field: 1}))


def test_augment_shifts_the_hue_of_some():
    wanted = [np.asarray(adjust_hue(NOISE, shift / 255)).tobytes() for shift in range(-26, 27)]
    images = {image.tobytes() for image in augmented(color_jitter=(0, 0, 0, 0.1), color_jitter_prob=0.5)}
    assert images - set(wanted) == {NOISE.tobytes()} and len(images) > 3


@pytest.mark.parametrize("field", [*EFFECTS, "color_jitter_prob", "color_jitter"])
@pytest.mark.parametrize("operator", ["reader", "pairs"])
def test_the_readers_point_to_augment(pack, operator, field):
    value = (0.4, 0.4, 0.2, 0.1) if field == "color_jitter" else 0.2
    with pytest.raises(UsageError, match=rf"{operator} does not apply .*{field}.*fn\.augment"):
        run(lambda: getattr(foraug, operator)(pack, epochs=1, recipe=Recipe(**{field: value})))
