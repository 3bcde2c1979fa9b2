"""The arithmetic behind the manual's table of cut-outs."""

import numpy as np
import pytest
from PIL import Image

from dali_foraug.benchmarks.segmenting import Cut, iou, list_pets, measure, summarise
from dali_foraug.errors import UsageError
from tests.preprocessing.scenes import box_mask, save, scene


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize(
    ("mask", "expected"),
    [("11100000", 1), ("11111000", 1), ("11000000", 2 / 3), ("01111110", 2 / 5), ("00011111", 0), ("00000000", 0)],
)
def test_the_border_counts_for_neither_side(mask, expected, scale):
    trimap = Image.fromarray(np.array([[1, 1, 1, 3, 3, 2, 2, 2]], np.uint8).repeat(scale, 0).repeat(scale, 1))
    assert iou(np.array([list(mask)]) == "1", trimap) == pytest.approx(expected)


def test_a_miss_counts_against_the_masks_and_not_against_the_flags():
    good = [Cut(1.0, False, False), Cut(0.9, True, False)]
    poor = [Cut(0.8, False, True), Cut(0.6, False, False), Cut(0.2, True, None)]
    assert summarise(good + poor, photos=8) == {
        "with a pair": "5 of 8 (62%)",
        "median IoU": "0.400",
        "IoU above 0.8": "2 of 8 (25%)",
        "flags' precision": "1 of 2 (50%)",
        "flags' recall": "1 of 3 (33%)",
        "class found in the background": "1 of 4 (25%)",
    }
    assert summarise([], photos=2)["flags' recall"] == "0 of 0"


def test_a_run_of_some_photos_is_not_measured(tmp_path):
    for stem in "pug_1", "pug_2":
        save(scene(), tmp_path / f"images/{stem}.jpg")
        save(Image.fromarray(box_mask()), tmp_path / f"annotations/trimaps/{stem}.png")
    (tmp_path / "annotations/test.txt").write_text("pug_1 1 2 1\npug_2 1 2 1\npug_3 1 2 1\n")
    options = ["--masks", str(tmp_path / "annotations/trimaps"), "--infill", "none", "--shard", "0/2"]
    with pytest.raises(UsageError, match="did not try every photo"):
        measure(tmp_path, tmp_path / "out", list_pets(tmp_path, "reporting", 2), options)
