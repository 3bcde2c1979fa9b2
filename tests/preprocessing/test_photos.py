import numpy as np
import pytest
from PIL import Image, ImageOps

from dali_foraug._packing.catalogue.photo_list import list_photos
from dali_foraug.errors import UsageError
from dali_foraug.preprocessing import segment
from dali_foraug.preprocessing.photos import read_photo
from tests.preprocessing.scenes import box_mask, counts, cut_with, kept_mask, own_stages, save, scene

# What a camera stores, so that a viewer which applies this orientation shows the scene.
STORED = dict(
    enumerate(
        ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270"], 2
    )
)


def save_turned(image, path, orientation, tagged=True):
    exif = Image.Exif()
    exif[0x0112] = orientation if tagged else 1
    save(image.transpose(Image.Transpose[STORED[orientation]]), path, exif=exif)


@pytest.mark.parametrize("upright", [False, True])
def test_photos_come_as_pillow_reads_and_shrinks_them(tmp_path, upright):
    save_turned(scene(size=(200, 100)).convert("CMYK"), tmp_path / "box/a.jpg", 6)
    save(scene(), tmp_path / "box/b.png")
    large, small = (read_photo(photo, 110, upright) for photo in list_photos(tmp_path))
    expected = Image.open(tmp_path / "box/a.jpg")
    expected = (ImageOps.exif_transpose(expected) if upright else expected).convert("RGB")
    assert (large.full_size, large.sideways) == (expected.size, not upright)
    assert np.array_equal(large.image, ImageOps.contain(expected, (110, 110)))
    assert np.array_equal(small.image, scene()) and not large.image.getexif()


@pytest.mark.parametrize("orientation", STORED)
def test_a_rotated_photo_with_an_upright_mask_fails_until_it_is_turned(tmp_path, caplog, orientation):
    save_turned(scene(), tmp_path / "photos/box/a.jpg", orientation)
    save(Image.fromarray(box_mask()), tmp_path / "masks/box/a.png")
    assert counts(cut_with(tmp_path)) == (0, 0, 1, 0)
    assert "EXIF rotation" in caplog.text and "--upright" in caplog.text
    assert counts(cut_with(tmp_path, upright=True)) == (1, 0, 0, 0)
    assert np.asarray(Image.open(tmp_path / "out/train/foregrounds/box/a.WEBP"))[..., 0].mean() > 200


def test_masks_that_lie_as_the_stored_pixels_do(tmp_path, caplog):
    for stem, orientation, tagged in ("by_its_size", 6, False), ("by_its_tag", 3, True):
        save_turned(scene(), tmp_path / f"photos/box/{stem}.jpg", orientation)
        save_turned(Image.fromarray(box_mask()), tmp_path / f"masks/box/{stem}.png", orientation, tagged)
    assert counts(cut_with(tmp_path)) == (2, 0, 0, 0)
    assert all(np.asarray(Image.open(path))[..., 0].mean() > 200 for path in tmp_path.rglob("*.WEBP"))
    assert counts(cut_with(tmp_path, upright=True)) == (1, 0, 1, 0)
    assert "ignores the photo's EXIF rotation" in caplog.text
    assert np.array_equal(kept_mask(tmp_path / "out", "train/box/by_its_tag"), box_mask())
    assert not (tmp_path / "out/train/foregrounds/box/by_its_size.WEBP").exists()


def test_upright_redoes_only_the_rotated_photos_and_then_must_stay(tmp_path, caplog):
    photos, out = tmp_path / "photos", tmp_path / "out"
    save_turned(scene(), photos / "box/a.png", 6)
    save(scene(), photos / "box/b.png")
    segment(photos, out, own_stages())
    assert "cut as they are stored (1: train/box/a)" in caplog.text
    assert [segment(photos, out, own_stages(upright=True)).processed for _ in range(2)] == [1, 0]
    assert np.array_equal(kept_mask(out, "train/box/a"), box_mask())
    with pytest.raises(UsageError, match="made with --upright"):
        segment(photos, out, own_stages())
