"""Every image of a source is packed in its own split and class, or `pack` refuses."""

import io
import os
import random
import re
import subprocess
import zipfile

import pytest

from dali_foraug._labels import folders
from dali_foraug._packing import list_photos
from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack
from tests.pack.pictures import encode, photo
from tests.pack.shards import PHOTOS, SAMPLE, labelled, parquet, photos_of, write

A, B, C, D = PHOTOS
GREY = encode(photo().convert("L"), "PNG")
FOLDERS = {"train/cat/a.jpg": A, "train/dog/b.jpg": B}


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


GAPS = {
    r"missing \(1\): number 1": {f"train-0000{n}-of-00003.tar": labelled(**{f"k{n}": 0}) for n in (0, 2)},
    r"missing \(2\): number 1 .* number 2": {"train-0003.tar": SAMPLE},
    r"unfinished.*train-1.tar.part": {"train-0.tar": SAMPLE, "train-1.tar.part": b""},
    r"unfinished.*train-1.tar.bz2": {"train-0.tar": SAMPLE, "train-1.tar.bz2": b""},
    r"only in an archive.*dev.tar/b.jpg": {"train.tar": SAMPLE, "dev.tar": labelled(b=0)},
    r"only in an archive.*n00000003.tar/c.JPEG": FOLDERS | {"train/n00000003.tar": {"c.JPEG": C}},
    r"only in an archive.* \(1\): \S+all.zip/train/eel/c": FOLDERS
    | {"all.zip": zipped(FOLDERS | {"train/eel/c.jpg": C})},
    r"only in an archive.*cut.zip/cat/a.jpg": FOLDERS | {"cut.zip": zipped({"cat/a.jpg": A + b"the rest"})},
    r"only in an archive.*val.zip/cat/a.jpg": FOLDERS | {"val.zip": zipped({"cat/a.jpg": A})},
    r"does not read \(1\).*IMG.CR3": FOLDERS | {"train/cat/IMG.CR3": b"raw"},
    r"does not read \(2\).*c.jpg_large": FOLDERS | {"train/cat/c.jpg_large": C, "train/cat/d": D},
    r"outside the splits and classes \(2\).*c.jpg.*d.jpg": FOLDERS | {"c.jpg": C, "dev/cat/d.jpg": D},
    r"outside the splits.*more/b.jpg": {"train.tar": SAMPLE, "more/b.jpg": B},
    r"have no label \(1\).*c.jpg": FOLDERS | {"train/c.jpg": C},
    r"classes that train lacks \(1\): 'cats'": FOLDERS | {"val/cats/c.jpg": C},
    r"further images of a sample.*a.png": {"x.tar": SAMPLE | {"a.png": GREY}},
    r"masks among the photos.*a_mask.png": FOLDERS | {"train/cat/a_mask.png": GREY},
    r"masks among the photos.*masks/a.png": FOLDERS | {"train/cat/masks/a.png": GREY},
    r"masks among the photos.*cat/a.png": FOLDERS | {"train/cat/a.png": GREY},
}


@pytest.mark.parametrize("message", GAPS)
def test_a_gap_is_refused_until_partial_accepts_it(root, caplog, message):
    with pytest.raises(UsageError, match=f"{message}.*\n.*--partial"):
        photos_of(write(root, GAPS[message]))
    assert not caplog.text
    assert GREY not in photos_of(root, partial=True).values() and re.search(message, caplog.text)


WHOLE = {
    "sidecars": FOLDERS | dict.fromkeys(["README.md", "train/cat/a.txt", "train/cat/a.npy", "labels/a.txt", "x"], b"?"),
    "a raw file beside its JPEG": FOLDERS | {"train/cat/a.CR3": b"raw"},
    "the zip that was extracted": FOLDERS | {"all.zip": zipped(FOLDERS)},
    "the tar that was extracted": FOLDERS | {"train.tar": {"cat/a.jpg": A, "dog/b.jpg": B}},
    "an archive of annotations": FOLDERS | {"boxes.tar.gz": {"a.xml": b""}},
    "a test split without labels": FOLDERS | {"test/c.jpg": C},
    "names that timm sorts otherwise": {"2/a.jpg": A, "10/b.jpg": B},
    "folders that only sound like splits": {"lab/test_tube/a.jpg": A, "rail/steam_train/b.jpg": B},
    "photos of masks": {"with/1_mask.jpg": A, "without/1.jpg": B},
    "gzipped shards beside plain ones": {"train-0.tar": SAMPLE, "train-1.tar.gz": {"b.jpg": B, "b.cls": b"0"}},
    "a gzipped split beside a plain one": {"train.tar": SAMPLE, "val.tgz": {"b.jpg": B, "b.cls": b"0"}},
    "a shard and its gzip": dict.fromkeys(["x.tar", "x.tar.gz"], SAMPLE | {"b.jpg": B, "b.cls": b"0"}),
    "a year in a shard's name": {"train2017.tar": SAMPLE, "val2017.tar": {"b.jpg": B, "b.cls": b"0"}},
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_whole_source_is_packed_without_a_warning(root, caplog, name):
    assert sorted(photos_of(write(root, WHOLE[name])).values()) == sorted([A, B]) and not caplog.text


def test_the_files_that_parquet_names_are_accounted_for(root):
    write(root, {"x.parquet": parquet({"image": [{"bytes": None, "path": "a.jpg"}], "label": [0]}), "a.jpg": A})
    assert list(photos_of(root).values()) == [A]
    with pytest.raises(UsageError, match=r"\(1\): \S+b.jpg"):
        photos_of(write(root, {"b.jpg": B}))


def test_patches_that_were_not_applied_are_a_gap(drawn, tmp_path, capsys):
    write(drawn[0], {"train_19.zip": zipped({"b/1.pkl": b""}), "train/no_detect/a/1.JPEG": A})
    write(drawn[0], {"masks/train/backgrounds/1.png": GREY, "removed/train/a/1/foregrounds.WEBP": A})
    words = ["pack", str(drawn[0]), str(tmp_path / "pack"), "--originals", str(drawn[1])]
    assert main(words) == 1 and re.search(r"has:\n.*\(1\): \S+train_19.zip/b/1.pkl.*\nOr", capsys.readouterr().err)
    assert not (tmp_path / "pack").exists()
    assert main([*words, "--partial"]) == 0 and Pack(tmp_path / "pack").split("train").num_images == 6


def test_fornets_train_zips_need_its_val_zip(root, tmp_path, capsys):
    write(root, {f"train_{n}.zip": zipped({f"cat/{n}.pkl": b""}) for n in range(20)})
    photos = write(tmp_path / "photos", {f"train/cat/{n}.jpg": A for n in range(20)})
    assert main(["pack", str(root), str(tmp_path / "pack"), "--originals", str(photos)]) == 1
    assert "missing (1): val.zip" in capsys.readouterr().err


def test_pairs_outside_the_splits_are_a_gap(drawn, tmp_path, capsys):
    write(drawn[0], {"dev/foregrounds/a/1.png": A})
    assert main(["pack", str(drawn[0]), str(tmp_path / "pack")]) == 1
    assert re.search(r"outside the splits.*dev/foregrounds", capsys.readouterr().err)


def test_no_photo_of_a_random_tree_is_lost_or_trained_on_from_val(tmp_path):
    names, outcomes = ["train", "val", "cat", "dog", "images", "extra"], set()
    for seed in range(150):
        draw = random.Random(seed)
        places = [[draw.choice(names[:2]), draw.choice(names[2:4])] for _ in range(4)]
        places += [draw.choices(names, k=draw.randrange(4)) for _ in range(draw.randrange(3))]
        files = {"/".join([*place, f"{number}.jpg"]): b"%d" % number for number, place in enumerate(places)}
        try:
            found = photos_of(write(tmp_path / str(seed), files))
        except UsageError:
            outcomes.add("refused")
            continue
        outcomes.add("packed")
        assert sorted(found.values()) == sorted(files.values()), seed
        for key, data in found.items():
            split, class_name, *_ = key.split("/")
            place = places[int(data)]
            assert place[:2] == [split, class_name] and (split == "val" or "val" not in place[2:]), seed
    assert outcomes == {"packed", "refused"}


def test_a_file_that_links_reach_twice_is_one_photo(root, caplog):
    write(root, FOLDERS | {"train/cat/real/c.jpg": C})
    (root / "train/cat/0.jpg").symlink_to("a.jpg")
    (root / "train/cat/again").symlink_to("real")
    expected = ["train/cat/a", "train/cat/real/c", "train/dog/b"]
    assert [each.key for each in list_photos(root)] == expected and not caplog.text
    (root / "val").mkdir()
    (root / "val/dog").symlink_to("../train/dog")
    with pytest.raises(UsageError, match=r"second split or class \(1\): \S+val/dog/b.jpg is \S+train/dog/b.jpg"):
        photos_of(root)
    assert list(photos_of(root, partial=True)) == expected


def test_diamonds_of_links_list_each_folder_once(tmp_path, monkeypatch):
    write(tmp_path, {f"store/{level}/{level}.jpg": A for level in range(25)})
    for level in range(24):
        for name in "ab":
            (tmp_path / f"store/{level}/{name}").symlink_to(f"../{level + 1}")
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert len(list(folders.walk(tmp_path / "store/0"))) == len(listed) == 25


def test_a_photo_may_lie_deeper_than_python_recurses(tmp_path):
    deep = tmp_path
    try:
        for name in ["cat", *"d" * 1100]:
            (deep := deep / name).mkdir()
        (deep / "x.jpg").write_bytes(A)
        assert [each.path for each in list_photos(tmp_path)] == [str(deep / "x.jpg")]
    finally:
        subprocess.run(["rm", "-rf", tmp_path / "cat"], check=True)  # shutil.rmtree recurses
