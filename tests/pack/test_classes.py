"""Folders that could give wrong labels, or lose images, without a word."""

import json

import pytest
from PIL import Image

from dali_foraug._packing.catalogue.catalogue import make_catalogue
from dali_foraug._packing.catalogue.photo_list import list_photos
from dali_foraug._packing.sources.detect import find_originals, find_source
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from tests.pack.pictures import draw_image_folder, photo, save, zip_fornet


def listed(root, labels=None):
    return [each.key for each in list_photos(root, labels)]


@pytest.mark.parametrize(
    "folders",
    [
        ("train/train", "test/test"),
        ("my_train", "my_test"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Training Set", "Testing Set"),
        ("train/train_images", "test"),
    ],
)
def test_splits_do_not_become_classes(tmp_path, folders):
    draw_image_folder(tmp_path, [f"{folder}/{name}/1" for folder in folders for name in ("ant", "bee")])
    assert listed(tmp_path) == ["train/ant/1", "train/bee/1", "test/ant/1", "test/bee/1"]


@pytest.mark.parametrize("extra", ["devkit/readme.txt", "ILSVRC/Data/CLS-LOC/test/list.txt", "val.zip"])
@pytest.mark.parametrize("prefix", ["", "ILSVRC2012_img_"])
def test_what_a_download_leaves_beside_the_splits_changes_nothing(tmp_path, prefix, extra):
    root = draw_image_folder(tmp_path, [f"{prefix}train/ant/1", f"{prefix}train/bee/2", f"{prefix}test/3"])
    (root / extra).parent.mkdir(parents=True, exist_ok=True)
    (root / extra).write_bytes(b"")
    assert listed(root) == ["train/ant/1", "train/bee/2"]


@pytest.mark.parametrize(
    "names", [("freight_train", "steam_train"), ("bus", "steam_train", "test_tube"), ("train", "van")]
)
def test_classes_do_not_become_splits(tmp_path, names):
    assert listed(draw_image_folder(tmp_path, [f"{name}/1" for name in names])) == [f"train/{n}/1" for n in names]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["train_images/1", "test_images/2"], "train_images is flat"),
        (["train/1", "test/2", "masks/1"], "train is flat"),
        (["train/data/a/1", "train/data/b/1", "val/data/a/2"], "train/data looks like a data set"),
        (["my_train/foregrounds/a/1", "my_train/backgrounds/a/1"], "my_train holds pairs"),
        (["train_1/a/1", "train_2/a/2"], "are both the train split"),
        (["fit/a/1", "fit/b/1", "dev/a/1", "dev/b/1"], "dev, fit in .* each hold a, b"),
        (["my_train/a/1", "my_train/b/1", "figures/1"], "my_train in .* would be classes"),
        (["images/1", "masks/1"], "images, masks in .* would be classes"),
        (["cat/1", "dog/1", "test/1"], "test in .* would be classes"),
        (["cat/1", "cat/val/2"], "named val, whose images would go into train"),
        (["cat/my_test/1", "cat/my_train/2", "cat/3"], "named my_test, whose images would go into train"),
        (["train/Cat/1", "val/cat /1"], "'Cat', 'cat ' are nearly the same"),
    ],
)
def test_what_cannot_be_labelled_is_refused(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        listed(draw_image_folder(tmp_path, keys))


def test_pairs_may_have_their_splits_below_their_parts(tmp_path):
    keys = [f"{part}/{split}/ant/1" for part in ("foregrounds", "backgrounds") for split in ("train", "val")]
    catalogue = make_catalogue(find_source(draw_image_folder(tmp_path, keys)))
    assert (catalogue.classes, [split.name for split in catalogue.splits]) == (["ant"], ["train", "val"])


def test_a_flat_split_that_the_pairs_lack_is_passed_over(tmp_path, caplog):
    draw_image_folder(tmp_path, ["pairs/backgrounds/a/1", "photos/train/a/1", "photos/val/2"])
    (split,) = make_catalogue(find_source(tmp_path / "pairs"), find_originals(tmp_path / "photos"), partial=True).splits
    assert split.name == "train" and "images of val that have no label (1)" in caplog.text


def test_a_folder_without_images_is_no_class(tmp_path, caplog):
    root = draw_image_folder(tmp_path, ["ant/1", "bee/1", "@eaDir/1", "ant/@eaDir/1.JPEG/thumb"])
    for name in "__pycache__", "adder":
        (root / name).mkdir()
    assert make_catalogue(find_source(root)).classes == ["ant", "bee"]
    assert listed(root) == ["train/ant/1", "train/bee/1"]
    assert not caplog.text


def test_whatever_pillow_reads_is_packed_and_the_rest_is_counted(tmp_path, caplog):
    known = Image.registered_extensions()
    suffixes = [suffix for suffix in (".avif", ".gif", ".jfif", ".jp2", ".jpe", ".pcx", ".tga") if suffix in known]
    for suffix in suffixes:
        save(photo(), tmp_path / f"photos/a/{suffix[1:]}{suffix}", known[suffix])
    for name in "1.cr3", "2.CR3", "3":
        (tmp_path / "photos/a" / name).write_bytes(b"raw")
    assert list(write_pack(tmp_path / "photos", tmp_path / "pack", partial=True).split("train").keys) == [
        f"a/{s[1:]}" for s in suffixes
    ]
    assert "Pillow does not read (2)" in caplog.text


def test_photos_that_share_a_stem_are_all_packed_and_can_have_pairs(tmp_path):
    for name in "0.jpg", "0.png", "1.jpg", "\u00e9.jpg", "e\u0301.jpg":
        save(photo(name), tmp_path / "photos/a" / name)
    stems = [each.stem for each in list_photos(tmp_path / "photos")]
    assert stems == ["0.jpg", "0.png", "1", "\u00e9.jpg", "\u00e9.jpg~2"]
    save(photo(), tmp_path / "pairs/foregrounds/a/0.png.WEBP")
    split = write_pack(tmp_path / "pairs", tmp_path / "pack", originals=tmp_path / "photos").split("train")
    assert list(split.keys) == [f"a/{stem}" for stem in stems]
    assert split.index["foreground"]["size"].nonzero()[0].tolist() == [1]


def test_clashes_among_pairs_are_named_together(drawn):
    for name in "disc/train0", "disc/train1", "wedge/train0":
        save(photo(), drawn[0] / f"train/backgrounds/{name}.png")
    with pytest.raises(UsageError, match=r"disc/train0.png.*disc/train1.png.*wedge/train0.png"):
        make_catalogue(find_source(drawn[0]))


def test_a_name_has_one_spelling(tmp_path):
    draw_image_folder(tmp_path / "photos", ["train/pe\u0302che/e\u0301", "val/p\u00eache/1"])
    draw_image_folder(tmp_path / "pairs", ["train/backgrounds/p\u00eache/\u00e9"])
    (tmp_path / "pairs/fg_bg_ratios_train.json").write_text(json.dumps({"pe\u0302che/e\u0301": 0.25}))
    catalogue = make_catalogue(find_source(tmp_path / "pairs"), find_originals(tmp_path / "photos"))
    (image,) = catalogue.splits[0]
    assert (catalogue.classes, image.key, len(image.files), image.ratio) == (
        ["p\u00eache"],
        "p\u00eache/\u00e9",
        2,
        0.25,
    )


def test_ratios_that_match_nothing_or_are_in_another_unit(drawn, caplog):
    path = drawn[0] / "fg_bg_ratios_val.json"
    path.write_text('{"disc/val0": 1.5, "wedge/val0.JPEG": 0.5, "val0.JPEG": 0.1}')
    assert [image.ratio for image in make_catalogue(find_source(drawn[0])).splits[1]] == [1, None, 0.5]
    assert "above 1, up to 1.5" in caplog.text and "match no image" not in caplog.text
    path.write_text('{"disc/other": 0.5}')
    make_catalogue(find_source(drawn[0]))
    assert "match no image, so each is measured" in caplog.text
    path.write_text('{"disc/val0": 31.5, "wedge/val0": 12, "square/val0": 0}')
    with pytest.raises(UsageError, match="not percentages or pixels"):
        make_catalogue(find_source(drawn[0]))


@pytest.mark.parametrize("form", ["folders", "zips", "one split"])
def test_a_rejected_pair_is_left_out_and_its_original_stays(drawn, tmp_path, caplog, form):
    caplog.set_level("INFO", "dali_foraug")
    fornet, originals = drawn
    root = zip_fornet(fornet, tmp_path / "zips") if form == "zips" else fornet
    (root / "rejected.txt").write_text("# poor\ntrain/disc/train1\ntrain/foregrounds/wedge/train0.WEBP\ntrain/a/typo\n")
    source = root / "train" if form == "one split" else root
    with pytest.raises(UsageError, match=r"name no photo or cut-out \(1\): train/a/typo"):
        write_pack(source, tmp_path / "pack", originals=originals)
    (root / "rejected.txt").write_text("train/disc/train1\ntrain/foregrounds/wedge/train0.WEBP\n")
    index = write_pack(source, tmp_path / "pack", originals=originals).split("train").index
    assert index["original"]["size"].all()
    for values in index["foreground"]["size"], index["background"]["size"], index["ratio"]:
        assert values.nonzero()[0].tolist() == [0, 2, 3, 5]
    assert "leaving out 2 pairs" in caplog.text


def test_a_labels_file_gives_classes_and_splits(tmp_path, caplog):
    root = draw_image_folder(tmp_path / "photos", ["1", "2", "deep/3", "unlisted"])
    labels = tmp_path / "labels.csv"
    labels.write_text(
        "\ufeffMy photos;;\r\n\r\nSplit;Class;File\r\nTRAIN;a/b;1.jpeg\r\n;;\r\nValidation; cat ;C:\\me\\2.JPEG\r\n"
        "train;cat;3\r\ntrain;cat;gone.jpg\r\n"
    )
    assert listed(root, labels) == ["train/a_b/1", "train/cat/deep/3", "val/cat/2"]
    assert "(1): gone.jpg" in caplog.text and "no label (1)" in caplog.text


def test_what_a_spreadsheet_does_to_numbers_and_spaces_is_undone(tmp_path):
    root = draw_image_folder(tmp_path / "photos", ["007", "8", "08", "a b"])
    (tmp_path / "labels.csv").write_text("file,class\n7,1.0\n8,2.0\n08,1\na\u00a0b,2\n")
    assert listed(root, tmp_path / "labels.csv") == ["train/1/007", "train/1/08", "train/2/8", "train/2/a b"]


@pytest.mark.parametrize(
    "folders",
    [("train", "val", "test/images"), ("train/train", "val/val", "test/test"), ("my_train", "my_val", "my_test")],
)
def test_a_labels_file_may_cover_only_a_flat_split(tmp_path, folders):
    train, val, test = folders
    root = draw_image_folder(tmp_path / "photos", [f"{train}/a/1", f"{train}/b/2", f"{val}/3", f"{test}/4"])
    (tmp_path / "labels.csv").write_text("file,class\n3,b\n")
    assert listed(root, tmp_path / "labels.csv") == ["train/a/1", "train/b/2", "val/b/3"]


def test_labelled_photos_of_val_do_not_go_into_train_in_silence(tmp_path, caplog):
    (labels := tmp_path / "labels.csv").write_text("file,class\n1,bus\n2,test_tube\n")
    assert listed(draw_image_folder(tmp_path / "a", ["train_images/1", "val_images/2"]), labels) == [
        "train/bus/1",
        "val/test_tube/2",
    ]
    caplog.clear()
    listed(draw_image_folder(tmp_path / "b", ["bus/1", "test_tube/2"]), labels)
    assert not caplog.text
    for name, keys in {"c": ["images/train/1", "images/val/2"], "d": ["train2017/1", "val2017/2", "more/3"]}.items():
        with pytest.raises(UsageError, match=r"would go into train.*split column"):
            listed(draw_image_folder(tmp_path / name, keys), labels)
    labels.write_text("file,class,split\n1,bus,train\n2,bus,train\n")
    assert listed(tmp_path / "c", labels) == ["train/bus/images/train/1", "train/bus/images/val/2"]


def test_labels_that_contradict_kaggles_val_must_be_chosen(tmp_path):
    draw_image_folder(tmp_path / "ILSVRC/Data/CLS-LOC", ["train/a/1", "train/b/2", "val/b/3", "val/b/4"])
    (labels := tmp_path / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n3,a 1 2 3 4\n4,b 1 2 3 4\n")
    with pytest.raises(UsageError, match=r"gives 3.JPEG other classes.*--labels"):
        listed(tmp_path)
    assert listed(tmp_path, labels)[2:] == ["val/a/3", "val/b/4"]
    (tmp_path / "own.csv").write_text("file,class,split\n3,a,test\n")
    with pytest.raises(UsageError, match=r"line 2: .* cannot be moved to test"):
        listed(tmp_path, tmp_path / "own.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,class\nother.jpg,a\n", "matches no photo"),
        ("file,class\n1,a\n1.JPEG,b\n", "line 3: .* another class or split in line 2"),
        ("file,class\n1,cat\nx/2,Cat\n", "'Cat' is 'cat' in line 2"),
        ("file,class\n1,cat\nx/2,cat.\n", "'cat.' is 'cat' in line 2"),
        ("file,class\n1,#N/A\n", "line 2: .* missing value"),
        ("file,class\n2,a\n", "2 may be any of x/2.JPEG, y/2.JPEG"),
        ("file,class,split\n1,a,dev\n", "no split 'dev'"),
        ("file,class,split\n1,a,val\nx/2,a,\n", "line 3: no split is given"),
        ("1.JPEG,a\n", "no column named file or class"),
    ],
)
def test_an_unclear_labels_file_is_refused(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        listed(draw_image_folder(tmp_path / "photos", ["1", "x/2", "y/2"]), tmp_path / "labels.csv")
