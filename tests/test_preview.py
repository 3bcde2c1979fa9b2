"""What `preview` shows of views, its plain mode, its captions, and its Python call."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug import ForAugLoader, Recipe, preview, views
from dali_foraug.analysis.sample_grid import captioned
from dali_foraug.cli import main
from dali_foraug.errors import UsageError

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


@pytest.mark.parametrize(
    ("words", "keywords"),
    [
        ("--plain --seed 3 --set bates=-2", {"plain": True, "seed": 3, "bates": -2}),
        (
            "--plain --set bates=-2 --set flip=1",
            {"plain": True, "recipe": Recipe(bates=-2, flip=0, erase=1), "flip": 1},
        ),
        ("--split val", {"split": "val"}),
        ("--views simclr --views-share scene", {"views": views.simclr(), "views_share": "scene"}),
    ],
)
def test_the_call_draws_what_the_command_does(demo_pack, tmp_path, monkeypatch, words, keywords):
    monkeypatch.chdir(tmp_path)
    picture = preview(demo_pack, count=2, **keywords)
    assert not list(tmp_path.iterdir())
    assert np.array_equal(picture, sheet_of(demo_pack, tmp_path, "--count=2", *words.split()))


def test_the_call_writes_a_file_if_asked(demo_pack, tmp_path):
    assert np.array_equal(preview(demo_pack, tmp_path / "a.png", count=1), Image.open(tmp_path / "a.png"))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"views_share": "scene"}, "^views_share needs views"),
        ({"views": "dino", "count": 61}, "^count=61"),
        ({"views": "byol"}, "^views='byol'"),
        ({"views": "dino", "recipe": Recipe()}, "only one of them"),
        ({"recipe": "deit"}, "^recipe='deit'"),
        ({"epoch": -1}, "^epoch=-1"),
        ({"plain": True, "erase": 0.5}, "^plain=True turns erase off"),
        ({"cuont": 2}, "^cuont is neither.*Did you mean count"),
        ({"colour_jitter": 0}, "Did you mean color_jitter"),
    ],
)
def test_the_calls_errors_name_keywords(demo_pack, keywords, message):
    with pytest.raises(UsageError, match=message) as caught:
        preview(demo_pack, **keywords)
    assert "--" not in str(caught.value)


def test_importing_it_loads_nothing_heavy():
    program = "import sys; from dali_foraug import preview; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "PIL", "torch", "nvidia.dali"} & set(loaded)
