import numpy as np
import pytest
from PIL import Image, ImageFilter

from dali_foraug.errors import UsageError
from tests.preprocessing.scenes import (
    DEMO_PHOTOS,
    SIZE,
    box_mask,
    counts,
    cut_with,
    kept_mask,
    save,
    scene,
    write_scenes,
)

RING, OTHER = box_mask((26, 16, 64, 48)) & ~box_mask(), box_mask((70, 50, 90, 70))


def levels(inside, outside=0, dtype=np.uint8):
    return Image.fromarray(np.where(box_mask(), inside, outside).astype(dtype))


def with_palette(image, colours):
    image = image.convert("P")
    image.putpalette(colours)
    return image


def voc(own=8, other=12):
    return Image.fromarray((own * box_mask() + 255 * RING + other * OTHER).astype(np.uint8))


def coloured(image):
    return with_palette(image, [part for index in range(256) for part in (index, 3 * index % 256, 0)])


def trimap():
    return Image.fromarray((2 - box_mask() + RING).astype(np.uint8))


def cut_one(tmp_path, mask, name="a.png", **settings):
    write_scenes(tmp_path / "photos", ["cat/a"])
    save(mask, tmp_path / "masks/cat" / name)
    assert counts(cut_with(tmp_path, **settings)) == (1, 0, 0, 0)
    return kept_mask(tmp_path / "out", "train/cat/a")


BINARY = {
    "bits.png": Image.fromarray(box_mask()),
    "white.PNG": levels(255),
    "greyish.png": levels(255, 20),
    "soft.png": levels(255).filter(ImageFilter.BoxBlur(0.3)),
    "ones.png": levels(1),
    "deep.tif": levels(300, dtype=np.uint16),
    "float.tif": levels(0.9, dtype=np.float32),
    "lossy.jpg": levels(255).convert("RGB"),
    "palette.png": with_palette(levels(3), [0, 0, 0] * 3 + [0, 0, 60]),
    "white_first.png": with_palette(levels(0, 1), [255, 255, 255, 0, 0, 0]),
    "red.png": Image.merge("RGB", (levels(200), levels(0), levels(0))),
    "cutout.png": Image.merge("RGBA", (*scene().split(), levels(255))),
    "opaque.png": levels(255).convert("RGBA"),
    "dark_red.jpg": Image.merge("RGB", (levels(128), levels(0), levels(0))),
    "grey.jpg": levels(100),
    "overlay.png": Image.merge("RGBA", (levels(255, 255), levels(0), levels(0), levels(100))),
    "black_paint.png": Image.merge("LA", (levels(0), levels(255))),
}


@pytest.mark.parametrize("name", BINARY)
def test_masks_as_tools_save_them(tmp_path, caplog, name):
    wrong = cut_one(tmp_path, BINARY[name], f"a.{name.split('.')[1]}") != box_mask()
    assert wrong.sum() <= 4 * (name == "dark_red.jpg")  # JPEG keeps colour at half the resolution
    assert not caplog.messages


@pytest.mark.parametrize(("name", "outside"), [("a.png", 255), ("a.jpg", 255), ("a.png", 1)])
def test_a_dark_object_must_be_named(tmp_path, name, outside):
    with pytest.raises(UsageError, match=r"may be the dark part.*--mask-values, such as 0"):
        cut_one(tmp_path, levels(0, outside), name)
    assert np.array_equal(cut_one(tmp_path, levels(0, outside), name, mask_values=[0]), box_mask())


def clear(image):
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("paint", "value"),
    [
        (lambda labels: clear(coloured(labels)), 8),
        (clear, 8),
        (lambda labels: clear(coloured(labels)).convert("RGBA"), "#081800"),
        (lambda labels: with_palette(labels, [0, 0, 0] * 8 + [255, 255, 255] + [200, 0, 0] * 4), 8),
    ],
)
def test_a_label_has_one_value_whichever_others_its_mask_shows(tmp_path, paint, value):
    write_scenes(tmp_path / "photos", ["cat/alone", "cat/with_dog"])
    for stem, dog in ("alone", 0), ("with_dog", 12):
        save(paint(Image.fromarray((8 * box_mask() + dog * OTHER).astype(np.uint8))), tmp_path / f"masks/{stem}.png")
    with pytest.raises(UsageError, match="several labels each, as with_dog"):
        cut_with(tmp_path)
    cut_with(tmp_path, mask_values=[f"cat={value}"])
    for stem in "alone", "with_dog":
        assert np.array_equal(kept_mask(tmp_path / "out", f"train/cat/{stem}"), box_mask())


def test_a_thin_label_is_no_soft_edge(tmp_path):
    wire = box_mask((10, 10, 90, 12))
    mask = Image.fromarray((8 * wire + 255 * OTHER).astype(np.uint8))
    assert np.array_equal(cut_one(tmp_path, mask, mask_values=[8]), wire)


def test_a_jpeg_of_labels_fails_its_photo(tmp_path, caplog):
    two = Image.fromarray((box_mask() + 2 * OTHER).astype(np.uint8))
    masks = [
        levels(8),
        two.point(lambda label: 127 * label),
        with_palette(two, [0, 0, 0, 200, 0, 0, 0, 200, 0]).convert("RGB"),
    ]
    write_scenes(tmp_path / "photos", [f"cat/{number}" for number in range(3)])
    for number, mask in enumerate(masks):
        save(mask, tmp_path / f"masks/{number}.jpg")
    assert counts(cut_with(tmp_path)) == (0, 0, 3, 0)
    assert caplog.text.count("Save the masks as PNG") == 3


@pytest.mark.parametrize(
    ("mask", "found", "values", "expected"),
    [
        (trimap(), r"1 \(10%, 0%\), 2 \(84%, 100%\), 3 \(7%, 0%\)", [1, 3], box_mask() | RING),
        (trimap(), "1 ", ["1"], box_mask()),
        (voc(other=0), r"0 .*, 8 .*, 255 ", ["1-20"], box_mask()),
        (voc(), r"0 .*, 8 .*, 12 .*, 255 ", ["8,12"], box_mask() | OTHER),
        (coloured(voc()), r"0 .*, 8 .*, 12 .*, 255 ", ["Cat=8"], box_mask()),
        (coloured(voc()).convert("RGB"), "#081800", ["#081800"], box_mask()),
        (Image.fromarray((255 * box_mask() + 128 * RING).astype(np.uint8)), "128 ", [255], box_mask()),
    ],
)
def test_labels_stop_the_run_until_their_values_are_given(tmp_path, mask, found, values, expected):
    with pytest.raises(UsageError, match=f"several labels.*{found}.*--mask-values"):
        cut_one(tmp_path, mask)
    assert not (tmp_path / "out").exists()
    assert np.array_equal(cut_one(tmp_path, mask, mask_values=values), expected)


def test_each_class_has_its_own_value_and_the_values_must_stay(tmp_path):
    write_scenes(tmp_path / "photos", ["cat/a", "dog/b"])
    for stem in "ab":
        save(coloured(voc()), tmp_path / f"masks/{stem}.png")
    cut_with(tmp_path, mask_values=["cat=8", "dog=12"])
    assert np.array_equal(kept_mask(tmp_path / "out", "train/cat/a"), box_mask())
    assert np.array_equal(kept_mask(tmp_path / "out", "train/dog/b"), OTHER)
    assert cut_with(tmp_path, mask_values=["dog=12", "cat=8"]).processed == 0
    for values, message in [
        ([8], "made with mask_values"),
        (["cat=8"], "no mask value is given for dog"),
        (["cow=8"], "names no class"),
        (["white"], "not a mask value"),
        (["9-3"], "not a mask value"),
        ([7], "none of the given values"),
    ]:
        with pytest.raises(UsageError, match=message):
            cut_with(tmp_path, mask_values=values)


def test_a_close_up_is_not_taken_for_a_dark_object(tmp_path):
    close_up = ~box_mask((0, 0, 30, 30))
    write_scenes(tmp_path / "photos", ["cat/a", "cat/b"])
    save(levels(255), tmp_path / "masks/a.png")
    save(Image.fromarray(close_up), tmp_path / "masks/b.png")
    assert cut_with(tmp_path).done == 2
    assert np.array_equal(kept_mask(tmp_path / "out", "train/cat/b"), close_up)


def test_a_mask_unlike_the_sample_fails_and_values_may_be_added(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("dali_foraug.preprocessing.annotations.mask_files._SURVEYED_MASKS", 1)
    write_scenes(tmp_path / "photos", ["cat/a", "cat/b"])
    save(levels(8), tmp_path / "masks/a.png")
    save(voc(), tmp_path / "masks/b.png")
    assert counts(cut_with(tmp_path)) == (1, 0, 1, 0)
    assert "it has the values 0, 8, 12, 255" in caplog.text
    assert counts(cut_with(tmp_path, mask_values=[8])) == (2, 0, 0, 0)


@pytest.mark.parametrize(
    "layout",
    ["{split}/{cls}/{stem}", "{cls}/{stem}_mask", "{stem}", "{stem}.png", "{split}/{stem}-seg_v2", "all/png/{stem}"],
)
def test_layouts_and_suffixes(tmp_path, layout):
    boxes = {"train/cat/x_1": (5, 5, 20, 20), "train/dog/x_1_2": (9, 9, 30, 30), "val/cat/x": (40, 9, 60, 30)}
    write_scenes(tmp_path / "photos", boxes)
    for key, box in boxes.items():
        name = layout.format(**dict(zip(("split", "cls", "stem"), key.split("/"), strict=True)))
        save(Image.fromarray(box_mask(box)), tmp_path / f"masks/{name}.png")
    cut_with(tmp_path)
    assert all(np.array_equal(kept_mask(tmp_path / "out", key), box_mask(box)) for key, box in boxes.items())


def test_a_mask_stays_with_its_photo_when_a_labels_file_gives_that_another_split(tmp_path):
    write_scenes(tmp_path / "photos", ["train/cat/1", "val/cat/2"])
    for name in "train/cat/1", "val/cat/2":
        save(levels(255), tmp_path / f"masks/{name}.png")
    (tmp_path / "labels.csv").write_text("file,class,split\ntrain/cat/1,cat,val\nval/cat/2,cat,train\n")
    assert counts(cut_with(tmp_path, labels=tmp_path / "labels.csv")) == (2, 0, 0, 0)


def test_a_photo_never_gets_anothers_mask(tmp_path):
    write_scenes(tmp_path / "photos", ["train/cat/1", "train/dog/1", "train/cat/2", "val/cat/3"])
    for name in "cat/1", "dog/2", "train/cat/3":
        save(levels(255), tmp_path / f"masks/{name}.png")
    assert counts(cut_with(tmp_path)) == (1, 0, 3, 0)
    save(levels(255), tmp_path / "masks/1.png")
    with pytest.raises(UsageError, match="may belong to train/cat/1, train/dog/1"):
        cut_with(tmp_path)
    for name in "2_color", "2_ids":
        save(levels(255), tmp_path / f"two/{name}.png")
    with pytest.raises(UsageError, match="suffixes _color, _ids"):
        cut_with(tmp_path, "two")


def test_a_flat_folder_with_its_masks_among_the_photos(tmp_path):
    write_scenes(tmp_path / "photos", ["a", "b"])
    for stem in "ab":
        save(levels(255), tmp_path / f"photos/{stem}_mask.png")
    (labels := tmp_path / "labels.csv").write_text("File;Class;Split\na.png;cat;train\nb.png;dog;val\n")
    assert counts(cut_with(tmp_path, "photos", labels=labels)) == (2, 0, 0, 0)
    assert np.array_equal(kept_mask(tmp_path / "out", "val/dog/b"), box_mask())


def test_copies_of_the_photos_do_not_pass_for_masks(tmp_path, caplog):
    photo = Image.open(next(DEMO_PHOTOS.rglob("*.JPEG"))).resize(SIZE)
    for path in "photos/cat/a.jpg", "masks/a.jpg", "masks/a_overlay.jpg":
        save(photo, tmp_path / path)
    assert counts(cut_with(tmp_path)) == (0, 0, 1, 0)
    assert "a.jpg cannot be used: it looks like a photo" in caplog.text
    save(levels(255).filter(ImageFilter.GaussianBlur(3)), tmp_path / "masks/a_Mask.jpg")
    assert counts(cut_with(tmp_path)) == (1, 0, 0, 0)
    assert np.mean(kept_mask(tmp_path / "out", "train/cat/a") != box_mask()) < 0.01
