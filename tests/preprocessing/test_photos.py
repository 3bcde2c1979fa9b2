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


def is_red(out, key="box/a"):
    return np.asarray(Image.open(out / f"train/foregrounds/{key}.WEBP"))[..., 0].mean() > 200


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("upright", [False, True])
def test_a_mask_lies_as_its_size_shows_or_the_user_says(tmp_path, caplog, orientation, upright):
    save_turned(scene(), tmp_path / "photos/box/a.jpg", orientation)
    if upright:
        save(Image.fromarray(box_mask()), tmp_path / "masks/box/a.png")
    else:
        save_turned(Image.fromarray(box_mask()), tmp_path / "masks/box/a.png", orientation, tagged=False)
    is_certain = orientation > 4
    assert counts(cut_with(tmp_path)) == (is_certain, 0, not is_certain, 0)
    assert is_red(tmp_path / "out") if is_certain else ("--upright" if upright else "--no-upright") in caplog.text
    assert counts(cut_with(tmp_path, upright=upright)) == (1, 0, 0, 0) and is_red(tmp_path / "out")
    again = cut_with(tmp_path)
    assert (again.done, again.processed) == (1, 0)


def test_photos_are_upright_by_default_and_a_change_redoes_only_the_rotated(tmp_path, caplog):
    photos, out = tmp_path / "photos", tmp_path / "out"
    save_turned(scene(), photos / "box/a.png", 6)
    save(scene(), photos / "box/b.png")
    segment(photos, out, own_stages())
    assert np.array_equal(kept_mask(out, "train/box/a"), box_mask())
    with pytest.raises(UsageError, match="made without --no-upright"):
        segment(photos, out, own_stages(upright=False), retry_misses=True)
    assert [segment(photos, out, own_stages(upright=each)).processed for each in (False, None)] == [1, 0]
    assert np.array_equal(kept_mask(out, "train/box/a"), np.rot90(box_mask())) and not caplog.messages
    assert cut_with(tmp_path, "out", "second").done == 2 and is_red(tmp_path / "second")
