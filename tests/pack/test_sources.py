import json
import os
import shutil
import zipfile

import pytest
from torchvision.datasets import ImageFolder

from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from tests.pack.pictures import contents, draw_image_folder, photo, save, zip_fornet


def labels(split):
    return dict(zip(split.keys, split.index["label"].tolist(), strict=True))


def litter(root):
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        for name in ("._train0.JPEG", ".DS_Store", "Thumbs.db", "notes.txt"):
            (folder / name).write_bytes(b"junk")
        for name in (".ipynb_checkpoints", "__MACOSX"):
            save(photo(), folder / name / "copy.jpg")


def test_litter_links_and_letter_case_change_nothing(drawn, clean_pack, tmp_path):
    fornet, originals = drawn
    for path in [*tmp_path.rglob("*1.JPEG"), *tmp_path.rglob("*0.WEBP")]:
        path.rename(path.with_suffix(".jPg" if path.suffix == ".JPEG" else ".webp"))
    litter(tmp_path)
    (originals / "train/disc").rename(tmp_path / "elsewhere")
    (originals / "train/disc").symlink_to(tmp_path / "elsewhere")
    (originals / "val").rename(originals / "Validation")
    (fornet / "train/foregrounds").rename(fornet / "train/Foregrounds")
    assert contents(write_pack(fornet, tmp_path / "pack", originals=originals).path) == contents(clean_pack.path)


@pytest.mark.parametrize(
    ("prefix", "compression"),
    [("", zipfile.ZIP_STORED), ("home/.cache/{split}/{kind}/", zipfile.ZIP_DEFLATED), (".\\any\\", zipfile.ZIP_LZMA)],
)
def test_zips_give_the_same_pack_as_folders(drawn, clean_pack, tmp_path, prefix, compression):
    fornet, originals = drawn
    litter(fornet)
    zips = zip_fornet(fornet, tmp_path / "zips", prefix, compression)
    assert write_pack(zips, tmp_path / "pack", originals=originals).fingerprint == clean_pack.fingerprint


def test_zip_names_without_the_utf8_flag_are_read_as_unzip_does(tmp_path):
    path = tmp_path / "source/backgrounds_train.zip"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(save(photo(), tmp_path / "a.jpg"), "XXX/a.jpg")
    path.write_bytes(path.read_bytes().replace(b"XXX/", "猫/".encode()))
    assert write_pack(path.parent, tmp_path / "pack").classes == ["猫"]


def test_names_of_any_kind_get_torchvisions_labels(tmp_path):
    keys = ["Zebra/a.b.c", "apple pie/two words", "猫/写真", "10/" + "x" * 245, "9/deep/er", "train/a", "backgrounds/a"]
    keys += ["9/" + os.fsdecode(b"caf\xe9"), "9/line\nbreak"]
    root = draw_image_folder(tmp_path / "photos", keys)
    pack, peer = write_pack(root, tmp_path / "pack"), ImageFolder(root)
    assert (pack.splits, pack.classes) == (["train"], peer.classes)
    expected = {os.path.relpath(path, root).removesuffix(".JPEG"): label for path, label in peer.samples}
    assert labels(pack.split("train")) == expected


def test_labels_agree_where_a_split_lacks_a_class(tmp_path):
    root = draw_image_folder(tmp_path / "photos", ["train/a/1", "train/b/1", "train/c/1", "val/c/2", "test/unlabelled"])
    pack = write_pack(root, tmp_path / "pack")
    assert pack.splits == ["train", "val"]
    assert labels(pack.split("val")) == {"c/2": 2}


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("whole_originals", [False, True])
def test_one_splits_folder_packs_as_that_split(drawn, clean_pack, tmp_path, split, whole_originals):
    fornet, originals = drawn
    pack = write_pack(fornet / split, tmp_path / "pack", originals=originals if whole_originals else originals / split)
    assert pack.manifest.splits == {split: clean_pack.manifest.splits[split]}


def test_pairs_without_splits_are_train_and_val_needs_no_pairs(drawn, clean_pack, tmp_path):
    fornet, originals = drawn
    pack = write_pack((fornet / "train").rename(tmp_path / "pairs"), tmp_path / "pack", originals=originals)
    assert pack.manifest.splits["train"] == clean_pack.manifest.splits["train"]
    assert [counts["stored"] for counts in pack.split("val").counts.values()] == [3, 0, 0]


def test_ratios_come_from_the_file_where_it_has_the_key(drawn, clean_pack):
    fornet, _ = drawn
    ratios = {"/any/prefix/disc/train0.JPEG": 0.5, "x\\disc\\train1.jpeg": 0, "gone/a.JPEG": 0.1}
    (fornet / "fg_bg_ratios_train.json").write_text(json.dumps(ratios), "utf-8-sig")
    index = write_pack(fornet / "train", fornet / "pack").split("train").index
    assert index["ratio"].tolist() == [0.5, 0, *clean_pack.split("train").index["ratio"][2:]]


def flatten(folder):
    for path in list(folder.glob("*/*")):
        path.rename(folder / f"{path.parent.name}_{path.name}")
        path.parent.rmdir()


def rename_all(folder):
    for path in list(folder.glob("*/*")):
        path.rename(path.with_stem(f"other_{path.stem}"))


LAYOUT_FAULTS = {
    r"same stem.*train0.JPEG and .*train0.png": lambda f, o: save(photo(), o / "train/disc/train0.png"),
    r"originals/val is flat.*class folders.*--labels": lambda f, o: flatten(o / "val"),
    r"val/backgrounds is flat": lambda f, o: flatten(f / "val/backgrounds"),
    r"match no pair: .* disc/train0, .* disc/other_train0": lambda f, o: rename_all(o / "train"),
    r"ratios_val.json is not valid JSON": lambda f, o: (f / "fg_bg_ratios_val.json").write_text("{"),
    r"gives a/b.JPEG the ratio nan": lambda f, o: (f / "fg_bg_ratios_val.json").write_text('{"a/b.JPEG": NaN}'),
    r"foregrounds_test.zip is not a whole zip": lambda f, o: (f / "foregrounds_test.zip").write_bytes(b"PK"),
    r"train/eel is a link to nothing": lambda f, o: (o / "train/eel").symlink_to(o / "unmounted"),
    r"disc/loop links back": lambda f, o: (o / "train/disc/loop").symlink_to(o / "train"),
    r"are both the val split": lambda f, o: (o / "valid").mkdir(),
    r"originals does not exist": lambda f, o: shutil.rmtree(o),
    r"has no foregrounds or backgrounds": lambda f, o: [shutil.rmtree(path) for path in f.iterdir()],
}


@pytest.mark.parametrize("message", LAYOUT_FAULTS)
def test_a_faulty_layout_is_explained_before_any_work(drawn, tmp_path, message):
    fornet, originals = drawn
    LAYOUT_FAULTS[message](fornet, originals)
    with pytest.raises(UsageError, match=message):
        write_pack(fornet, tmp_path / "pack", originals=originals)
    assert not (tmp_path / "pack").exists()


def test_the_wrong_folder_is_explained(drawn, clean_pack, tmp_path):
    fornet, originals = drawn
    (tmp_path / "void").mkdir()
    for source, message in [
        (tmp_path, "fornet looks like a data set"),
        (tmp_path / "void", "found no images"),
        (originals / "train/disc", "is flat"),
        (zip_fornet(fornet, tmp_path / "zips") / "foregrounds_train.zip", "the folder that holds the zips"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_pack(source, tmp_path / "pack")
    with pytest.raises(UsageError, match="would pass for a class"):
        write_pack(originals, originals / "train/pack")


def test_ratios_of_images_in_subfolders(tmp_path):
    ratios = {"train/backgrounds/a/b/x.JPEG": 0.25, "a/prefix/b/deep/x.JPEG": 0.5, "train/backgrounds/b/x.JPEG": 0.75}
    for key in "a/b/x", "b/deep/x", "b/x":
        for kind in "foregrounds", "backgrounds":
            save(photo(), tmp_path / f"pairs/{kind}/{key}.jpg")
    (tmp_path / "pairs/fg_bg_ratios_train.json").write_text(json.dumps(ratios))
    assert write_pack(tmp_path / "pairs", tmp_path / "pack").split("train").index["ratio"].tolist() == [0.25, 0.5, 0.75]


def test_half_of_the_pairs_does_not_pass_for_photos(drawn, tmp_path):
    split = drawn[0] / "train"
    for source, originals in (split / "foregrounds", None), (split, split / "backgrounds"):
        with pytest.raises(UsageError, match="one half of ForNet's pairs"):
            write_pack(source, tmp_path / "pack", originals=originals)
