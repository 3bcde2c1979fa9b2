import numpy as np
import pytest
from PIL import Image

from dali_foraug.preprocessing.photos import GivenMasks, find_photos, read_photo
from tests.preprocessing.scenes import SIZE, box_mask, save, scene, write_scenes


def levels(inside, outside=0, dtype=np.uint8):
    return Image.fromarray(np.where(box_mask(), inside, outside).astype(dtype))


def palette():
    image = levels(3).convert("P")
    image.putpalette([0, 0, 0] * 3 + [0, 0, 60])
    return image


MASKS = {
    "bits.png": Image.fromarray(box_mask()),
    "white.PNG": levels(255),
    "soft.png": levels(255, 20),
    "ones.png": levels(1),
    "deep.tif": levels(300, dtype=np.uint16),
    "lossy.jpg": levels(255).convert("RGB"),
    "palette.png": palette(),
    "cutout.png": Image.merge("RGBA", (*scene().split(), levels(255))),
    "opaque.png": levels(255).convert("RGBA"),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_as_tools_save_them(tmp_path, name):
    photos = find_photos(write_scenes(tmp_path / "photos", [f"box/{name.split('.')[0]}"]))
    save(MASKS[name], tmp_path / "masks/box" / name)
    assert np.array_equal(GivenMasks(tmp_path / "masks", photos).read(photos[0], SIZE, SIZE), box_mask())


def test_photos_come_shrunk_in_rgb_and_unrotated(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    save(scene(size=(200, 100)).convert("CMYK"), tmp_path / "box/a.jpg", exif=turned)
    save(scene(size=(64, 48)).convert("L"), tmp_path / "box/b.jpg", exif=turned)
    (large, large_size), (small, small_size) = (read_photo(photo, 100) for photo in find_photos(tmp_path))
    assert (large.mode, large.size, large_size) == ("RGB", (100, 50), (200, 100))
    assert (small.mode, small.size, small_size) == ("RGB", (64, 48), (64, 48))
    assert not small.getexif()
