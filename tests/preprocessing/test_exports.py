"""YOLO's and labelme's files, laid out as Ultralytics, Roboflow, CVAT, Label Studio and labelme write them."""

import base64
import io
import json
import shlex

import numpy as np
import pytest
from PIL import Image, ImageDraw

from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack
from dali_foraug.preprocessing import Settings
from dali_foraug.preprocessing.annotations.classes import NO_CLASS, list_by_annotations
from tests.preprocessing.scenes import BOX, SIZE, box_mask, counts, cut_with, kept_mask, save, scene, write_scenes
from tests.preprocessing.test_objects import cut_boxes

WIDTH, HEIGHT = SIZE
CORNERS = [[30, 20], [60, 20], [60, 44], [30, 44]]
YOLO_BOX = f"{45 / WIDTH} {32 / HEIGHT} {30 / WIDTH} {24 / HEIGHT}"
YOLO_POLYGON = " ".join(f"{x / WIDTH:.6f} {y / HEIGHT:.6f}" for x, y in CORNERS)
ELSEWHERE = "0.8 0.8 0.9 0.8 0.9 0.9"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def shape(label, kind="polygon", points=CORNERS, **rest):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}} | rest


def labelme(*shapes):
    return json.dumps({"version": "5.5.0", "shapes": shapes, "imageData": None, "imageHeight": 75, "imageWidth": 101})


def is_the_box(folder, key, out="out"):
    """SAM's stand-in rounds a box's corners down, so they may be a pixel off."""
    return Image.fromarray(kept_mask(folder / out, key)).getbbox() == pytest.approx(BOX, abs=1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "nc: 2\nnames: ['dog', 'no']\n"),
        ("data.yaml", "\ufeffnames:\r\n  1: no\r\n  0: dog\r\n"),
        ("classes.txt", "dog\r\nno\r\n\r\n"),
    ],
)
def test_yolo_polygons_and_boxes_of_the_photos_class(tmp_path, caplog, name, text):
    write_scenes(tmp_path / "photos", ["no/a", "no/b", "no/empty"])
    labels = {"a": f"0 {ELSEWHERE}\r\n\r\n1 {YOLO_POLYGON} \r\n", "b": f"1\t{YOLO_BOX}", "empty": ""}
    write_files(tmp_path / "yolo", {name: text} | {f"labels/{stem}.txt": rows for stem, rows in labels.items()})
    assert counts(cut_with(tmp_path, "yolo/labels", "masks")) == (1, 1, 1, 0) and "has no outline" in caplog.text
    assert np.array_equal(kept_mask(tmp_path / "masks", "train/no/a"), box_mask())
    assert counts(cut_boxes(tmp_path, "yolo")) == (2, 1, 0, 0)
    assert is_the_box(tmp_path, "train/no/a") and is_the_box(tmp_path, "train/no/b")


def test_yolo_key_points_are_no_polygon(tmp_path):
    write_scenes(tmp_path / "photos", ["cat/a"])
    write_files(tmp_path, {"pose.yml": "kpt_shape: [3, 2]\nnames: [cat]", "labels/a.txt": f"0 {YOLO_BOX} {ELSEWHERE}"})
    cut_boxes(tmp_path, "pose.yml")
    assert is_the_box(tmp_path, "train/cat/a")


def test_damaged_files_are_named(tmp_path, caplog):
    rows = {
        f"1 {YOLO_BOX}": "has no class 1",
        f"0 {YOLO_BOX} 0.9": "followed by 5 numbers",
        "0 45 32 30 24": "not shares",
        "0 nan 0.5 0.5 0.5": "not shares",
        f"cat {YOLO_BOX}": "not a YOLO file",
    }
    records = {
        "[": "not a labelme file",
        "{}": "lacks 'shapes'",
        labelme(shape("cat", points=[1, 2])): "not a labelme file",
        labelme(shape("cat", "mask", mask="AAAA")): "is damaged",
        labelme(shape("cat", "linestrip")): "has no outline",
    }
    write_scenes(tmp_path / "photos", [f"cat/{number}" for number in range(5)])
    write_files(tmp_path / "yolo", {f"{number}.txt": row for number, row in enumerate(rows)})
    write_files(tmp_path / "labelme", {f"{number}.json": record for number, record in enumerate(records)})
    with pytest.raises(UsageError, match=r"YOLO's \.txt files, but no data\.yaml"):
        cut_boxes(tmp_path, "yolo")
    for text in "nc: 1", "names: [", "", "names: [cat]\nval: val.txt":
        write_files(tmp_path, {"yolo/data.yaml": text})
        with pytest.raises(UsageError, match=r"data\.yaml (does not describe|takes a split from val\.txt)"):
            cut_boxes(tmp_path, "yolo")
    write_files(tmp_path, {"yolo/data.yaml": "names: [cat]"})
    assert cut_boxes(tmp_path, "yolo").failed == cut_with(tmp_path, "labelme", "other").failed == 5
    for message, phrase in zip(caplog.messages, [*rows.values(), *records.values()], strict=True):
        assert phrase in message


def test_labelmes_shapes(tmp_path):
    bitmap, hole = np.random.default_rng(0).random((9, 12)) < 0.5, [[35, 25], [45, 35]]
    Image.fromarray(bitmap.astype(np.uint8)).save(png := io.BytesIO(), "PNG")
    write_scenes(tmp_path / "photos", [f"cat/{stem}" for stem in ("polygon", "circle", "mask", "hole")])
    island = shape("cat", points=[[38, 28], [42, 28], [42, 32], [38, 32]])
    records = {
        "polygon": labelme(shape("cat"), shape("dog", "rectangle", [[0, 0], [9, 9]]), shape("cat", "point", [[1, 1]])),
        "circle": labelme(shape("cat", "circle", [[50, 40], [62, 56]])),
        "mask": labelme(shape("cat", "mask", [[7, 5], [18, 13]], mask=base64.b64encode(png.getvalue()).decode())),
        "hole": labelme(shape("__ignore__"), shape("cat"), shape("_background_", "rectangle", hole), island),
    }
    write_files(tmp_path / "photos/cat", {f"{stem}.json": record for stem, record in records.items()})
    assert counts(cut_with(tmp_path, "photos")) == (4, 0, 0, 0)
    found = {stem: kept_mask(tmp_path / "out", f"train/cat/{stem}") for stem in records}
    ImageDraw.Draw(disc := Image.new("1", SIZE)).ellipse((30, 20, 69, 59), fill=1)
    assert np.array_equal(found["polygon"], box_mask())
    assert (found["circle"] != disc).sum() < 0.02 * np.sum(disc)
    assert np.array_equal(found["mask"][5:14, 7:19], bitmap) and found["mask"].sum() == bitmap.sum()
    assert np.array_equal(found["hole"], box_mask() & ~box_mask((35, 25, 45, 35)) | box_mask((38, 28, 42, 32)))


def test_a_labelme_rectangle_may_be_drawn_from_any_corner(tmp_path):
    write_scenes(tmp_path / "photos", ["cat/a"])
    write_files(tmp_path, {"labelme/a.json": labelme(shape("cat", "rectangle", [[60, 20], [30, 44]]))})
    with pytest.raises(UsageError, match="give it to --boxes"):
        cut_with(tmp_path, "labelme")
    cut_boxes(tmp_path, "labelme")
    assert np.array_equal(kept_mask(tmp_path / "out", "train/cat/a"), box_mask())


@pytest.mark.parametrize(("orientation", "stored"), [(3, "ROTATE_180"), (6, "ROTATE_90")])
def test_yolo_and_labelme_draw_on_the_upright_photo(tmp_path, orientation, stored):
    (exif := Image.Exif())[0x0112] = orientation
    save(scene().transpose(Image.Transpose[stored]), tmp_path / "photos/cat/a.jpg", exif=exif)
    files = {"yolo/data.yaml": "names: [cat]", "yolo/a.txt": f"0 {YOLO_POLYGON}", "lm/a.json": labelme(shape("cat"))}
    write_files(tmp_path, files)
    for tool in "yolo", "lm":
        cut_with(tmp_path, tool, f"{tool}-out")
        assert np.asarray(Image.open(tmp_path / f"{tool}-out/train/foregrounds/cat/a.WEBP"))[..., 0].mean() > 200


def coco(name, category):
    images = [{"id": 0, "file_name": name, "width": WIDTH, "height": HEIGHT}]
    annotations = [{"id": 0, "image_id": 0, "category_id": 1, "bbox": [30, 20, 30, 24]}]
    categories = [{"id": 0, "name": "pets"}, {"id": 1, "name": category}]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


CAT, DOG, NAMES = f"0 {YOLO_BOX}", f"1 {YOLO_BOX}", "\nnames: [cat, dog]"
# A training photo of a cat, a validation photo of a dog, and their annotations.
LAYOUTS = {
    "roboflow": (
        ["train/images/1", "valid/images/1"],
        {"train/labels/1.txt": CAT, "valid/labels/1.txt": DOG, "README.roboflow.txt": ""}
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images" + NAMES},
    ),
    "ultralytics, from another machine": (
        ["images/train2017/1", "images/test/1"],
        {"labels/train2017/1.txt": CAT, "labels/test/1.txt": DOG}
        | {"data.yaml": "path: C:\\pets\ntrain: images\\train2017\nval: [images/test/]\ntest:" + NAMES},
    ),
    "lists of photos": (
        ["images/1", "images/2"],
        {
            "labels/1.txt": CAT,
            "labels/2.txt": DOG,
            "a.txt": "data/images/1.png",
            "b.txt": "./images/2.png\n./images/1.png",
        }
        | {"data.yaml": "path: .\ntrain: a.txt\nValidation: b.txt" + NAMES},
    ),
    "darknet": (
        ["obj_Train_data/1", "obj_Validation_data/1"],
        {"obj_Train_data/1.txt": CAT, "obj_Validation_data/1.txt": DOG, "obj.names": "cat\ndog\n"},
    ),
    "labelme": (["train/1", "val/1"], {"train/1.json": labelme(shape("cat")), "val/1.json": labelme(shape("dog"))}),
    "coco": (
        ["train/1", "valid/1"],
        {"train/_annotations.coco.json": coco("1.png", "cat"), "valid/_annotations.coco.json": coco("1.png", "dog")},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_classes_and_splits_come_from_an_export_without_class_folders(tmp_path, layout):
    stems, files = LAYOUTS[layout]
    write_files(write_scenes(tmp_path, stems), files)
    photos = list_by_annotations(tmp_path, Settings(boxes=tmp_path))
    assert [(photo.split, photo.class_name, photo.path) for photo in photos] == [
        ("train", "cat", f"{tmp_path / stems[0]}.png"),
        ("val", "dog", f"{tmp_path / stems[1]}.png"),
    ]


def test_class_folders_decide_where_there_are_any(tmp_path):
    write_scenes(tmp_path, ["train/bus/1", "train/train/2", "test/3", "test/4", "test/5"])
    write_files(tmp_path, {"train/bus/1.json": labelme(shape("vehicle"))})
    assert list_by_annotations(tmp_path, Settings(masks=tmp_path)) is None


def test_a_photo_with_several_classes_or_none_gets_none(tmp_path):
    write_scenes(tmp_path, "abcd")
    write_files(tmp_path, {"a.json": labelme(shape("cat"), shape("dog"))})
    with pytest.raises(UsageError, match="gives no photo a class"):
        list_by_annotations(tmp_path, Settings(masks=tmp_path))
    write_files(tmp_path, {"b.json": labelme(shape("dog"), shape("Dog"), shape("nose", "point", [[1, 1]]))})
    write_files(tmp_path, {"d.json": labelme(shape("dog"))})
    for category, expected in (None, NO_CLASS), ("Dog", "dog"):
        photos = list_by_annotations(tmp_path, Settings(masks=tmp_path, category=category))
        classes = {photo.stem: photo.class_name for photo in photos}
        assert classes == {"a": expected, "b": "dog", "c": NO_CLASS, "d": "dog"}


def test_an_export_is_cut_and_packed_with_no_labels_file_and_follows_its_annotations(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export = write_scenes(tmp_path / "export", ["train/images/1", "train/images/2", "train/images/3", "valid/images/1"])
    cat, dog = f"0 {YOLO_POLYGON}", f"1 {YOLO_POLYGON}"
    labels = {"train/labels/1.txt": cat, "train/labels/2.txt": dog, "valid/labels/1.txt": dog}
    write_files(export, LAYOUTS["roboflow"][1] | labels)
    for third, packed in (f"{cat}\n{dog}", []), (cat, ["cat/images/3"]), (dog, ["dog/images/3"]):
        write_files(export, {"train/labels/3.txt": third})
        assert main(["segment", "export", "cut", "--masks", "export/data.yaml", "--infill", "opencv"]) == 0
        assert ("several classes, cat, dog" in (tmp_path / "cut/review.csv").read_text()) == (not packed)
        command = shlex.split(capsys.readouterr().out.partition("Then run: dali-foraug")[2])
        assert ("--partial" in command) == (not packed) and main([*command, "--overwrite"]) == 0
        assert keys_in("cut.pack", "train") == sorted(["cat/images/1", "dog/images/2", *packed])
        assert keys_in("cut.pack", "val") == ["dog/images/1"]


def keys_in(pack, split):
    return sorted(Pack(pack).split(split).keys)
