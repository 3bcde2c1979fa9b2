import shutil
from contextlib import ExitStack

import pytest
import torch

from dali_foraug import ForAugLoader, Recipe


@pytest.fixture(params=["dali", "builtin"])
def decoder(request):
    return request.param


@pytest.fixture(params=["dali", "dali on whole JPEGs", "builtin"])
def any_decoder(request, monkeypatch):
    if "whole" in request.param:
        monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    return request.param.split()[0]


@pytest.fixture
def new_copy(seekable_pack, tmp_path):
    return shutil.copytree(seekable_pack, tmp_path / "pack")


@pytest.fixture
def small(drawn_pack):
    """Builds loaders of uint8 images and their ids on the drawn pack, and closes them afterwards."""
    defaults = {
        "batch_size": 4,
        "epochs": 4,
        "device": "cpu",
        "dtype": torch.uint8,
        "outputs": ("images", "image_ids"),
    }

    def build(pack=drawn_pack, **options):
        is_training = options.get("training") is not False and str(options.get("split")) != "val"
        recipe = Recipe(image_size=16) if is_training else Recipe.evaluation(image_size=16, original_prob=0.5)
        return stack.enter_context(ForAugLoader(pack, **{**defaults, "recipe": recipe, **options}))

    with ExitStack() as stack:
        yield build
