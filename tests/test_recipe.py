import dataclasses
import json
import pickle

import numpy as np
import pytest

from dali_foraug import Recipe


@pytest.mark.parametrize(
    ("field", "value", "remedy"),
    [
        ("original_prob", 1.5, "at most 1"),
        ("original_prob", "cos", "'cosine'"),
        ("background", "same", "'same-class'"),
        ("size_factor", -1, "at least 0"),
        ("feather", float("nan"), "a number"),
        ("feather", 65, "at most 64"),
        ("mixup", float("inf"), "a number"),
        ("bates", 1.5, "an integer"),
        ("cell", 9, "8"),
        ("image_size", (3, 224, 224), "2 numbers"),
        ("image_size", "224", "an integer"),
        ("crop_ratio", (2, 1), "smaller ratio first"),
        ("interpolation", "nearest", "'bilinear'"),
        ("erase_mode", "noise", "'pixel'"),
        *(
            ("auto_augment", policy, "'ta_wide', '3a', or 'rand'")
            for policy in (
                "v0",
                "augmix-m5",
                "rand-t3a",
                "rand-m9.5",
                "rand-m9-m8",
                "rand-n17",
                "rand-p2",
                "3a-m1",
                "",
                1,
            )
        ),
        ("crop_scale", (1, 0.08), "smaller share first"),
        ("crop_scale", 0.08, "2 numbers"),
        ("std", (1, 0, 1), "above 0"),
        ("mean", (123.7, 116.3, 103.5), "by 255"),
        ("flip", "0.5", "a number"),
        ("color_jitter", 1.5, "at most 1"),
        ("color_jitter", "0.4", "a number"),
        ("color_jitter", (0.4, 0.4, 0.4), "four: brightness, contrast, saturation and hue"),
        ("color_jitter", (0.4, (0.6, 1.4), 0.4, 0), "a number"),
        ("color_jitter", (0.4, 0.4, 0.4, 0.6), "a hue of at most 0.5"),
        *((f"{step}_prob", 80, "at most 1") for step in ("color_jitter", "grayscale", "gaussian_blur", "solarize")),
        ("three_augment", "no", "True or False"),
        ("repeats", 0, "at least 1"),
        ("per_class", ["cat"], "a mapping"),
        ("per_class", {"cat": {"flip": 0}}, "original_prob"),
        ("per_class", {"cat": {"original_prob": 2}}, "at most 1"),
    ],
)
def test_a_bad_field_is_named_with_its_remedy(field, value, remedy):
    with pytest.raises(ValueError, match=f"^{field}.* is not valid: give .*{remedy}"):
        Recipe(**{field: value})


def test_it_is_a_frozen_value():
    recipe = Recipe(
        crop_scale=[0.5, 1], mean=np.zeros(3), image_size=np.int64(64), per_class={"a": {"crop_scale": [1, 1]}}
    )
    assert Recipe(**json.loads(json.dumps(dataclasses.asdict(recipe)))) == recipe
    assert {pickle.loads(pickle.dumps(recipe))} == {recipe}
    assert Recipe(per_class=None) == Recipe()
    with pytest.raises(dataclasses.FrozenInstanceError):
        recipe.flip = 0
    with pytest.raises(TypeError):
        Recipe(0.5)


def test_a_square_size_is_one_recipe_however_it_is_written():
    assert Recipe(image_size=[64, 64]) == Recipe(image_size=64)
    assert Recipe(image_size=np.array([64, 32])).output_size == (64, 32)


def test_a_jitter_is_one_recipe_however_it_is_written():
    assert Recipe(color_jitter=[0.3, 0.3, 0.3, 0]) == Recipe()
    assert Recipe(color_jitter=np.array([0.4, 0.4, 0.2, 0.1])).color_jitter == (0.4, 0.4, 0.2, 0.1)


def test_min_visible_needs_a_crop_that_can_be_redrawn():
    with pytest.raises(ValueError, match="give 0 with crop='center'"):
        Recipe(crop="center", min_visible=0.5)


def test_evaluation_takes_changes():
    recipe = Recipe.evaluation(crop_pct=0.875, original_prob=0)
    assert (recipe.crop, recipe.crop_pct, recipe.original_prob, recipe.flip) == ("center", 0.875, 0, 0)
