import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from dali_foraug.errors import UsageError
from dali_foraug.preprocessing import Settings, segment
from tests.preprocessing.scenes import SIZE, RedFinder, box_mask, counts, cut_with, kept_mask, write_scenes

CAT, DOG = {"category_id": 1, "bbox": [30, 20, 30, 24]}, {"category_id": 2, "bbox": [70, 50, 20, 20]}
TRIANGLE = [[30, 20, 60, 22.5, 41, 44]]


def write_coco(folder, *photos):
    """Each photo is a list of annotations. All are of the class Cat."""
    write_scenes(folder / "photos", [f"Cat/{number}" for number in range(len(photos))])
    images = [
        {"id": n, "file_name": f"images/{n}.jpg", "width": SIZE[0], "height": SIZE[1]} for n in range(len(photos))
    ]
    annotations = [each | {"image_id": number} for number, own in enumerate(photos) for each in own]
    categories = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}, {"id": 3, "name": "sofa"}]
    annotations = [each | {"id": number} for number, each in enumerate(annotations)]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )


def write_voc(path, *objects, size=SIZE):
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    head = f"<part><name>head</name>{corners.format(1, 1, 9, 9)}</part>"
    listed = "".join(f"<object><name>{name}</name>{head}{corners.format(*box)}</object>" for name, box in objects)
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{listed}</annotation>")


def cut_boxes(folder, boxes, out="out", **changes):
    """The default detector cannot be loaded in a moment, if at all, so these runs show that none is."""
    settings = Settings(boxes=folder / boxes, sam=RedFinder(), infill="opencv", grow=2, **changes)
    return segment(folder / "photos", folder / out, settings, progress=False)


def test_coco_masks_are_pycocotools_of_the_photos_own_class(tmp_path):
    packed = coco_mask.encode(np.asfortranarray(box_mask((5, 5, 20, 30)), np.uint8))
    write_coco(
        tmp_path,
        [CAT | {"segmentation": TRIANGLE}, DOG | {"segmentation": [[70, 50, 90, 50, 90, 70]]}],
        [CAT | {"segmentation": TRIANGLE}, CAT | {"segmentation": packed | {"counts": packed["counts"].decode()}}],
        [CAT | {"iscrowd": 1, "segmentation": {"size": [75, 101], "counts": [1000, 900, 75 * 101 - 1900]}}],
        [],
    )
    assert counts(cut_with(tmp_path, "coco.json")) == (3, 1, 0, 0)
    coco = COCO(tmp_path / "coco.json")
    for number in range(3):
        expected = np.any([coco.annToMask(each) for each in coco.loadAnns(coco.getAnnIds([number], [1]))], axis=0)
        assert np.array_equal(kept_mask(tmp_path / "out", f"train/Cat/{number}"), expected)


def test_damaged_segmentations_fail_one_photo_each(tmp_path, caplog):
    damaged = [
        {"size": [10**6, 10**6], "counts": "0"},
        {"size": [75, 101], "counts": [5, 10**9]},
        [[0, 0, 1e12, 0, 5, 5]],
        [["a"] * 6],
        7,
    ]
    write_coco(tmp_path, *([CAT | {"segmentation": each}] for each in [TRIANGLE, *damaged]))
    assert counts(cut_with(tmp_path, "coco.json")) == (1, 0, 5, 0)
    assert caplog.text.count("is damaged") == 5


def test_files_that_are_not_coco_masks(tmp_path):
    write_coco(tmp_path, [CAT])
    with pytest.raises(UsageError, match="give it to --boxes"):
        cut_with(tmp_path, "coco.json")
    with pytest.raises(UsageError, match="--mask-values has no meaning"):
        cut_with(tmp_path, "coco.json", mask_values=[1])
    with pytest.raises(UsageError, match=r"no file .*cocoa"):
        cut_with(tmp_path, "cocoa.json")
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/instances.json").touch()
    with pytest.raises(UsageError, match="Name a COCO file itself"):
        cut_with(tmp_path, "annotations")
    for text in "<xml>", "[]", '{"images": []}':
        (tmp_path / "coco.json").write_text(text)
        with pytest.raises(UsageError, match="not a COCO file"):
            cut_with(tmp_path, "coco.json")


def test_coco_boxes_prompt_sam(tmp_path, caplog):
    in_shares = CAT | {"bbox": [0.3, 0.2, 0.3, 0.3]}
    write_coco(
        tmp_path, [CAT, DOG, DOG | {"category_id": 1, "iscrowd": 1}], [DOG, DOG | {"category_id": 3}], [in_shares], []
    )
    assert counts(cut_boxes(tmp_path, "coco.json")) == (1, 1, 2, 0)
    assert np.array_equal(kept_mask(tmp_path / "out", "train/Cat/0"), box_mask())
    assert "its objects are dog, sofa, and none is Cat" in caplog.text and "Give boxes in pixels" in caplog.text
    cut_boxes(tmp_path, "coco.json", "dogs", category="dog")
    assert np.array_equal(kept_mask(tmp_path / "dogs", "train/Cat/1"), box_mask((70, 50, 90, 70)))


def test_coco_with_numbers_written_as_text(tmp_path):
    write_coco(tmp_path, [{"category_id": "1", "iscrowd": "0", "bbox": ["30", "20", "30", "24"]}, DOG])
    cut_boxes(tmp_path, "coco.json")
    assert np.array_equal(kept_mask(tmp_path / "out", "train/Cat/0"), box_mask())


def test_voc_boxes_count_from_one_and_shrink_with_the_photo(tmp_path, caplog):
    write_scenes(tmp_path / "photos", [f"Bengal/{stem}" for stem in "abcde"] + ["pug/f"])
    write_voc(tmp_path / "voc/a.xml", ("cat", (31, 21, 60, 44)))
    write_voc(tmp_path / "voc/b.xml", ("cat", (31, 21, 60, 44)), size=(500, 375))
    write_voc(tmp_path / "voc/c.xml", ("pug", (31, 21, 60, 44)))
    (tmp_path / "voc/d.xml").write_text("<annotation>")
    assert counts(cut_boxes(tmp_path, "voc", threshold=0.5)) == (1, 0, 5, 0)
    assert np.array_equal(kept_mask(tmp_path / "out", "train/Bengal/a"), box_mask())
    for message in (
        "calls cat",
        "is 500×375",
        "none is Bengal",
        "not a VOC file",
        "no annotation",
        "not using threshold",
    ):
        assert message in caplog.text
    cut_boxes(tmp_path, "voc", "small", max_side=51)
    assert np.array_equal(kept_mask(tmp_path / "small", "train/Bengal/a"), box_mask((15, 10, 30, 22), (51, 38)))
