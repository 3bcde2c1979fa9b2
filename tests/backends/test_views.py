from dataclasses import replace

import numpy as np
import pytest

from dali_foraug import Recipe
from dali_foraug._engine.feed import Feed
from dali_foraug._engine.plan.order import Cursor
from tests.backends.running import EncodedCase, ViewsCase, run

LARGE = Recipe(image_size=40, original_prob=0.3, crop_scale=(0.2, 1))
VIEWS = [LARGE, replace(LARGE, image_size=(17, 23), crop_scale=(0.01, 0.1)), replace(LARGE, three_augment=False)]


@pytest.mark.parametrize("share", ["image", "scene"])
def test_views_of_one_decoding_equal_those_decoded_apart(demo_pack, backend, share):
    feed = Feed(demo_pack, "train", None, views=VIEWS, views_share=share, batch_size=3)
    fetched = next(feed.fetched(Cursor(0, 0)))
    served = backend(ViewsCase(fetched.encoded(), fetched.step.views))
    for planner, outputs in zip(feed.planners, served, strict=True):
        alone = next(feed.with_planners([planner]).fetched(Cursor(0, 0)))
        for ours, wanted in zip(outputs, run("simd", EncodedCase(alone.encoded())), strict=True):
            assert np.array_equal(ours, np.ravel(wanted))
