import json
import re

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from dali_foraug.errors import UsageError
from dali_foraug.preprocessing import Settings, segment
from dali_foraug.preprocessing.annotations.outlines import united_mask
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


def test_runs_that_end_early_and_polygons_of_another_form_are_named(tmp_path, caplog):
    short = coco_mask.encode(np.ones((75, 50), np.uint8, order="F"))["counts"].decode()
    faults = [
        ({"size": [75, 101], "counts": short}, "do not add up"),
        ({"size": [75, 101], "counts": "o" * 99}, "not in COCO's encoding"),
        ({"size": [75, 101]}, "lacks 'counts'"),
        ([[30, 20], [60, 22], [41, 44]], "a polygon must be"),
        ([[[30, 20], [60, 22], [41, 44]]], "a polygon must be"),
        ([[*TRIANGLE[0], 5]], "a polygon must be"),
        ([[-1000, 0, 1000, 1] * 2000], "limit of 4,000,000 pixels"),
    ]
    write_coco(tmp_path, *([CAT | {"segmentation": each}] for each, _ in faults))
    assert counts(cut_with(tmp_path, "coco.json")) == (0, 0, len(faults), 0)
    for message, (_, phrase) in zip(caplog.messages, faults, strict=True):
        assert phrase in message


def test_any_polygons_and_runs_give_pycocotools_mask():
    draw = np.random.default_rng(0)
    for _ in range(100):
        height, width = draw.integers(1, 200, 2).tolist()
        polygons = [draw.uniform(-0.5, 1.5, 2 * draw.integers(3, 9)) * max(height, width) for _ in range(2)]
        polygons = [polygon.tolist() for polygon in polygons]
        specks = draw.random((height, width)) < draw.choice([0, 0.001, 0.5, 1])
        runs = coco_mask.encode(np.asfortranarray(specks, np.uint8))
        expected = coco_mask.decode(coco_mask.frPyObjects(polygons, height, width)).any(axis=2) | specks
        found = united_mask([polygons, runs | {"counts": runs["counts"].decode()}], height, width)
        assert np.array_equal(found, expected)


def test_a_polygon_may_lack_its_outer_list(tmp_path):
    write_coco(tmp_path, [CAT | {"segmentation": TRIANGLE}], [CAT | {"segmentation": TRIANGLE[0]}])
    cut_with(tmp_path, "coco.json")
    assert np.array_equal(kept_mask(tmp_path / "out", "train/Cat/0"), kept_mask(tmp_path / "out", "train/Cat/1"))


def test_a_stray_click_does_not_fail_its_photo(tmp_path, caplog):
    whole, click = CAT | {"segmentation": TRIANGLE}, CAT | {"segmentation": [[80, 9, 81, 9]], "bbox": [80, 9, 1, 0]}
    write_coco(tmp_path, [whole], [whole, click])
    assert counts(cut_with(tmp_path, "coco.json")) == (2, 0, 0, 0) and not caplog.messages
    assert np.array_equal(*(kept_mask(tmp_path / "out", f"train/Cat/{number}") for number in range(2)))


def test_an_object_that_would_stay_in_the_background_fails_its_photo(tmp_path):
    whole = CAT | {"segmentation": TRIANGLE}
    others = [DOG, CAT, CAT | {"segmentation": [[1, 2, 3, 4]]}, whole | {"bbox": []}, whole | {"category_id": 9}]
    write_coco(tmp_path, *([whole, other] for other in others))
    for report, failed, cause in [
        (cut_with(tmp_path, "coco.json", "masks"), "124", "has no outline"),
        (cut_boxes(tmp_path, "coco.json", "boxes"), "34", "has no box"),
    ]:
        assert counts(report) == (5 - len(failed), 0, len(failed), 0)
        review = report.contact_sheet.with_name("review.csv").read_text()
        assert re.findall(r"Cat/(\d)\W+failed", review) == list(failed)
        assert cause in review and "has no category name" in review


def test_a_crowd_fails_its_photo_and_a_box_outside_it_does_not(tmp_path, caplog):
    write_coco(tmp_path, [CAT, CAT | {"iscrowd": 1}], [CAT, CAT | {"bbox": [200, 20, 30, 24]}], [CAT] * 1001)
    assert counts(cut_boxes(tmp_path, "coco.json")) == (1, 0, 2, 0)
    assert "it has a crowd" in caplog.text and "limit of 1,000" in caplog.text


@pytest.mark.parametrize("others", [[], [[CAT | {"segmentation": TRIANGLE}]]])
def test_a_photos_only_object_is_not_taken_for_its_class(tmp_path, caplog, others):
    write_coco(tmp_path, [{"category_id": 3, "segmentation": TRIANGLE}], *others)
    assert counts(cut_with(tmp_path, "coco.json")) == (len(others), 0, 1, 0)
    assert "its objects are sofa, and none is Cat" in caplog.text


def test_a_class_that_the_files_never_name_must_show_one_category(tmp_path):
    write_scenes(tmp_path / "photos", ["Bengal/a", "Bengal/b"])
    for stem, name in ("a", "cat"), ("b", "sofa"):
        write_voc(tmp_path / f"voc/{stem}.xml", (name, (31, 21, 60, 44)))
    with pytest.raises(UsageError, match=r"no category Bengal.*show cat, sofa.*--category"):
        cut_boxes(tmp_path, "voc")
    with pytest.raises(UsageError, match="no category cta"):
        cut_boxes(tmp_path, "voc", category="cta")
    assert counts(cut_boxes(tmp_path, "voc", category="cat")) == (1, 0, 1, 0)


@pytest.mark.parametrize(
    ("degrees", "expected"), [(0, (30, 30, 70, 40)), (90, (45, 15, 55, 55)), (210, (30, 20, 69, 49))]
)
def test_a_rotated_box_reaches_sam_as_it_was_drawn(tmp_path, degrees, expected):
    write_coco(tmp_path, [CAT | {"bbox": [30, 30, 40, 10], "segmentation": [], "attributes": {"rotation": degrees}}])
    tags = "<attribute><name>size</name><value>9</value></attribute><attribute><name>rotation</name><value>{}</value>"
    boxes = {
        "cvat": "<bndbox><xmin>31</xmin><ymin>31</ymin><xmax>70</xmax><ymax>40</ymax></bndbox>"
        f"<attributes>{tags.format(degrees)}</attribute></attributes>",
        "rolabelimg": "<robndbox><cx>50</cx><cy>35</cy><w>40</w><h>10</h>"
        f"<angle>{np.radians(degrees)}</angle></robndbox>",
    }
    for tool, box in boxes.items():
        (tmp_path / tool).mkdir()
        (tmp_path / tool / "0.xml").write_text(f"<annotation><object><name>cat</name>{box}</object></annotation>")
    for source in "coco.json", *boxes:
        cut_boxes(tmp_path, source, f"{source}-out")
        rows, columns = kept_mask(tmp_path / f"{source}-out", "train/Cat/0").nonzero()
        assert (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1) == pytest.approx(expected, abs=1)


def change_coco(folder, old, new):
    text = (folder / "coco.json").read_text()
    assert text.count(old) == 1
    (folder / "coco.json").write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"id": 1, "file', '"id": 0, "file', "id 0 to two images"),
        ('"id": 2, "name', '"id": 1, "name', "id 1 to two categories, 'cat' and 'dog'"),
        ('"categories"', '"annotations": [], "categories"', "'annotations' twice"),
        ('"image_id": 1', '"image_id": 7', "no image has the id 7"),
    ],
)
def test_a_coco_file_that_says_two_things_is_refused(tmp_path, old, new, message):
    write_coco(tmp_path, [CAT], [CAT])
    change_coco(tmp_path, old, new)
    with pytest.raises(UsageError, match=message):
        cut_boxes(tmp_path, "coco.json")


def test_two_coco_images_of_one_name_are_not_united(tmp_path, caplog):
    write_coco(tmp_path, [CAT], [CAT], [CAT])
    change_coco(tmp_path, "images/1.jpg", "images/0.jpg")
    assert counts(cut_boxes(tmp_path, "coco.json")) == (1, 0, 2, 0)
    assert "the images 0, 1 in" in caplog.text
    change_coco(tmp_path, '"id": 1, "file', '"id": 0, "file')
    change_coco(tmp_path, '"image_id": 1', '"image_id": 0')
    assert counts(cut_boxes(tmp_path, "coco.json")) == (2, 0, 1, 0)


def test_categories_that_are_typed_alike(tmp_path):
    write_scenes(tmp_path / "photos", ["hot_dog/a", "hot dog/b", "cat/c"])
    first, second = (31, 21, 60, 44), (71, 51, 90, 70)
    for stem, names in {"a": ("hot_dog", "hot dog"), "b": ("hot dog", "hot_dog"), "c": ("cat", "Cat")}.items():
        write_voc(tmp_path / f"voc/{stem}.xml", *zip(names, (first, second), strict=True))
    cut_boxes(tmp_path, "voc")
    for key in "hot_dog/a", "hot dog/b":
        assert np.array_equal(kept_mask(tmp_path / "out", f"train/{key}"), box_mask())
    assert np.array_equal(kept_mask(tmp_path / "out", "train/cat/c"), box_mask() | box_mask((70, 50, 90, 70)))


def test_files_that_are_not_coco_masks(tmp_path):
    write_coco(tmp_path, [CAT])
    with pytest.raises(UsageError, match="give it to --boxes"):
        cut_with(tmp_path, "coco.json")
    with pytest.raises(UsageError, match="--mask-values has no meaning"):
        cut_with(tmp_path, "coco.json", mask_values=[1])
    with pytest.raises(UsageError, match=r"no file .*cocoa"):
        cut_with(tmp_path, "cocoa.json")
    (tmp_path / "annotations").mkdir()
    for name in "instances", "keypoints":
        (tmp_path / f"annotations/{name}.json").write_text((tmp_path / "coco.json").read_text())
    with pytest.raises(UsageError, match="Name one COCO file itself"):
        cut_with(tmp_path, "annotations")
    for text in "<xml>", "[]", '{"images": []}':
        (tmp_path / "coco.json").write_text(text)
        with pytest.raises(UsageError, match="not a COCO file"):
            cut_with(tmp_path, "coco.json")


def test_coco_boxes_prompt_sam(tmp_path, caplog):
    in_shares = CAT | {"bbox": [0.3, 0.2, 0.3, 0.3]}
    write_coco(tmp_path, [CAT, DOG], [DOG, DOG | {"category_id": 3}], [in_shares], [])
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
        "is 500×375",
        "none is Bengal",
        "not a VOC file",
        "no annotation",
        "not using threshold",
    ):
        assert message in caplog.text
    cut_boxes(tmp_path, "voc", "small", max_side=51)
    assert np.array_equal(kept_mask(tmp_path / "small", "train/Bengal/a"), box_mask((15, 10, 30, 22), (51, 38)))
