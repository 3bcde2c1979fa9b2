"""What `preview` shows of views, its plain mode, and its captions."""

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug import ForAugLoader, Recipe, views
from dali_foraug.analysis.sample_grid import captioned
from dali_foraug.cli import main

COLOURLESS = {"original_prob": 0, "three_augment": False, "color_jitter": 0}


def sheet_of(pack, folder, *words):
    assert main(["preview", str(pack), "-o", str(folder / "sheet.png"), *words]) == 0
    return np.asarray(Image.open(folder / "sheet.png"))


def pixels_of(images):
    return images.permute(0, 2, 3, 1).cpu().numpy()


@pytest.mark.parametrize("share", ["image", "scene"])
def test_a_row_holds_the_loaders_views_of_one_sample(demo_pack, tmp_path, share):
    sheet = sheet_of(demo_pack, tmp_path, "--views=dino", f"--views-share={share}", "--count=2", "--set=bates=-2")
    options = {"views": views.dino(bates=-2), "views_share": share, "epochs": 300, "dtype": torch.uint8}
    with ForAugLoader(demo_pack, batch_size=2, **options) as loader:
        crops, _ = loader.peek()
    left = 6
    for view in map(pixels_of, crops):
        size = view.shape[1]
        for top, pixels in zip((6, 3 + len(sheet) // 2), view, strict=True):
            assert np.array_equal(sheet[top : top + size, left : left + size], pixels)
        left += max(size, 150) + 6
    assert left == sheet.shape[1]


@pytest.mark.parametrize("share", ["image", "scene"])
def test_each_view_has_its_own_caption(demo_pack, share):
    without, tiles = (
        captioned(demo_pack, views=[Recipe(**COLOURLESS, erase=chance)] * 2, views_share=share, count=12)
        for chance in (0, 0.5)
    )
    for (before, _, _), (after, _, detail) in zip(without, tiles, strict=True):
        assert ("erased" in detail) == (before != after)
    sources = [detail.split(", ")[0] for _, _, detail in tiles]
    assert (sources[::2] == sources[1::2]) == (share == "scene")


@pytest.mark.parametrize("jitter", [0.5, (0.4, 0.4, 0.2, 0.1), (0.9, 0, 0, 0.3)])
@pytest.mark.parametrize("chance", [0, 0.5, 1])
def test_captions_tell_the_jitter_from_the_other_operations(demo_pack, jitter, chance):
    others = {"auto_augment": "rand-n3", "gaussian_blur_prob": 0.5, "erase": 0.5, "erase_count": 2, "image_size": 32}
    without, jittered = (
        captioned(demo_pack, Recipe(**COLOURLESS | others | change), count=12, decoder="builtin")
        for change in ({}, {"color_jitter": jitter, "color_jitter_prob": chance})
    )
    for (before, _, expected), (after, _, detail) in zip(without, jittered, strict=True):
        assert detail.replace(", jittered", "") == expected
        assert ("jittered" in detail) == (chance < 1 and before != after)


def test_plain_has_no_colour_steps_and_names_each_photo(demo_pack, tmp_path):
    sheet = sheet_of(demo_pack, tmp_path, "--plain", "--count=6")
    recipe = Recipe(**COLOURLESS)
    with ForAugLoader(
        demo_pack, batch_size=6, recipe=recipe, dtype=torch.uint8, outputs=("images", "image_ids")
    ) as loader:
        images, ids = loader.peek()
        names = [loader.dataset.keys[each].split("/")[1] for each in ids.tolist()]
    assert np.array_equal([sheet[6:230, left : left + 224] for left in range(6, 6 * 230, 230)], pixels_of(images))
    assert sheet[230 + 2 * 15 :].min() < 150  # a third line of text
    assert [detail.splitlines()[0] for *_, detail in captioned(demo_pack, recipe, count=6, with_names=True)] == names


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--views-share scene", "--views-share needs --views"),
        ("--views dino --count 61", "at most 60"),
        ("--views dino --views-share crop", "crop_scale"),
        ("--plain --set erase=0.5", "--plain turns erase off"),
    ],
)
def test_options_that_disagree_are_refused(demo_pack, capsys, words, message):
    assert main(["preview", str(demo_pack), *words.split()]) == 1
    assert message in capsys.readouterr().err
