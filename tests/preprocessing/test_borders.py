"""`--border-values`."""

import numpy as np
import pytest
from PIL import Image

from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from tests.preprocessing.composites import measure
from tests.preprocessing.scenes import DEMO_PHOTOS, box_mask, counts, cut_with, files_of, kept_mask, save

OUTER, INNER = box_mask((26, 16, 64, 48)), box_mask((34, 24, 56, 40))
ALPHA = box_mask() * np.clip((np.arange(101) - 29) / 4, 0, 1)  # its left edge fades in
PET = {"mask_values": [1], "border_values": [3]}


@pytest.fixture
def folder(tmp_path):
    """A red box on blue. A second border, as round an object of another class, touches nothing."""
    photo = ALPHA[..., None] * (250, 10, 10) + (1 - ALPHA[..., None]) * (10, 10, 250)
    save(Image.fromarray(np.rint(photo).astype(np.uint8)), tmp_path / "photos/box/a.png")
    values = np.where(INNER, 1, np.where(OUTER | box_mask((80, 5, 95, 15)), 3, 2))
    save(Image.fromarray(values.astype(np.uint8)), tmp_path / "masks/a.png")
    return tmp_path


def foreground(out):
    return np.asarray(Image.open(out / "train/foregrounds/box/a.WEBP").convert("RGBA")).astype(int)


def test_the_border_gets_its_true_alpha_and_the_objects_colour(folder):
    words = ["segment", folder / "photos", folder / "out", "--masks", folder / "masks", "--infill", "opencv"]
    assert main(list(map(str, [*words, "--mask-values", 1, "--border-values", 3]))) == 0
    cut = foreground(folder / "out")
    np.testing.assert_allclose(cut[..., 3], ALPHA[20:44, 30:60] * 255, atol=2)
    assert cut[..., 2].max() < 40  # the photo has up to 190 there
    assert np.array_equal(kept_mask(folder / "out", "train/box/a"), OUTER)
    ratio = write_pack(folder / "out", folder / "pack").split("train").index["ratio"][0]
    assert ratio == pytest.approx(ALPHA.mean(), rel=0.01)


def test_another_infill_keeps_the_soft_edge_and_an_erased_part_stays_out(folder):
    cut_with(folder, **PET)
    cut_with(folder, "out", "second")
    assert files_of(folder / "second/train") == files_of(folder / "out/train")
    Image.fromarray(OUTER & box_mask((0, 0, 45, 75))).save(folder / "out/masks/train/box/a.png")
    cut_with(folder, "out", "third")
    assert foreground(folder / "third").shape[1] == 15


def test_a_thin_grey_border_is_not_taken_for_a_soft_edge(folder):
    values = np.where(box_mask((31, 21, 59, 43)), 255, box_mask((29, 19, 61, 45)) * 128)
    save(Image.fromarray(values.astype(np.uint8)), folder / "masks/a.png")
    assert counts(cut_with(folder, mask_values=[255], border_values=[128])) == (1, 0, 0, 0)
    assert (folder / "out/borders/train/box/a.png").exists()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"border_values": [3]}, "needs --masks and the object's own --mask-values"),
        ({"mask_values": [1, 3], "border_values": [3]}, "3 is in both"),
        ({"mask_values": [1], "border_values": [255]}, r"none of the border values.* 3 \("),
        ({"mask_values": [1], "border_values": 3}, "Give a list"),
    ],
)
def test_values_that_cannot_be_meant_are_refused(folder, values, message):
    with pytest.raises(UsageError, match=message):
        cut_with(folder, **values)
    assert not (folder / "out").exists()


def test_a_border_past_the_limit_fails_its_photo(folder, caplog):
    save(Image.new("RGB", (600, 600)), folder / "photos/box/a.png")
    save(Image.fromarray(np.where(box_mask(size=(600, 600)), 1, 3).astype(np.uint8)), folder / "masks/a.png")
    assert counts(cut_with(folder, max_side=600, **PET)) == (0, 0, 1, 0) and "lower --max-side" in caplog.text


@pytest.mark.parametrize("size", [(1, 40), (2, 40), (40, 2)])
def test_the_border_of_a_photo_too_thin_to_solve_is_half_opaque(folder, size):
    save(Image.new("RGB", size, "red"), folder / "photos/box/a.png")
    values = np.where(box_mask((0, 0, 5, 5), size), 1, np.where(box_mask((0, 0, 9, 9), size), 3, 2))
    save(Image.fromarray(values.astype(np.uint8)), folder / "masks/a.png")
    assert counts(cut_with(folder, **PET)) == (1, 0, 0, 0)
    np.testing.assert_allclose(foreground(folder / "out")[..., 3].mean(), (5 * 255 + 4 * 127.5) / 9, atol=0.5)


def test_a_resumed_run_cannot_drop_the_border(folder):
    cut_with(folder, **PET)
    with pytest.raises(UsageError, match="border_values"):
        cut_with(folder, mask_values=[1])


def test_the_old_background_falls_fourfold_on_composites_of_real_photos(tmp_path):
    shares, count = measure(DEMO_PHOTOS.with_name("fornet"), tmp_path, side=160, reach=4, count=6)
    with_border, without, solved = shares.values()
    assert count >= 4 and solved["background"] < with_border["background"] / 4
    assert solved["lost"] < without["lost"] / 4 and solved["error"] < with_border["error"] / 4
