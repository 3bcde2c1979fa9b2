"""Downloads as their tools write them, and every place where `pack` could merge, drop or choose without a word."""

import json
import shutil
import zipfile

import pytest
from torchvision.datasets.imagenet import load_meta_file, parse_devkit_archive

from dali_foraug._packing.catalogue.catalogue import make_catalogue
from dali_foraug._packing.sources.detect import find_originals, find_source
from dali_foraug.benchmarks.harness.inputs import find_image_folder
from dali_foraug.benchmarks.support.downloads import Sample, tar_bytes, write_image_folder, write_tars
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from tests.pack.devkit import write_devkit
from tests.pack.pictures import contents, draw_image_folder
from tests.pack.shards import PHOTOS, SAMPLE, labelled, parquet, photos_of, write

IDS = ["n00000002", "n00000001", "n00000003", "n00000002"]
VAL = [Sample("val", name, f"ILSVRC2012_val_{n + 1:08d}", PHOTOS[n]) for n, name in enumerate(IDS)]


@pytest.mark.parametrize("output_format", ["files", "webdataset", "parquet"])
def test_img2dataset(root, caplog, output_format):
    names = ["cat", "dog", "dog", "cat"]
    for shard, numbers in {"00000": [0, 1], "00001": [2, 3]}.items():
        columns = {"label": [names[n] for n in numbers], "key": [f"{shard}{n}" for n in numbers]}
        members = {}
        for n in numbers:
            members |= {f"{shard}{n}.jpg": PHOTOS[n], f"{shard}{n}.json": json.dumps({"label": names[n]}).encode()}
        if output_format == "parquet":
            columns["jpg"] = [PHOTOS[n] for n in numbers]
        elif output_format == "files":
            write(root / shard, members)
        else:
            write(root, {f"{shard}.tar": members})
        write(root, {f"{shard}.parquet": parquet(columns), f"{shard}_stats.json": b"{}"})
    found = {data: key.split("/")[1] for key, data in photos_of(root).items()}
    assert found == dict(zip(PHOTOS, names, strict=True)) and not caplog.text


def test_img2datasets_folders_without_labels_are_no_classes(root, tmp_path):
    for split in "train", "val":
        write(root / split, {f"00000/{split}0.jpg": PHOTOS[0], "00000_stats.json": b"{}"})
    with pytest.raises(UsageError, match=r"save_additional_columns.*--labels"):
        photos_of(root)
    write(tmp_path, {"labels.csv": b"file,class\ntrain0,cat\n"})
    assert list(photos_of(root, tmp_path / "labels.csv", partial=True)) == ["train/cat/00000/train0"]


def test_gzip_and_longer_field_names_give_the_same_pack(tmp_path, caplog):
    def pack(suffix, image, label):
        files = {
            f"train-{shard}{suffix}": {
                name: data
                for n in (2 * shard, 2 * shard + 1)
                for name, data in ((f"{n}.{image}", PHOTOS[n]), (f"{n}.{label}", b"%d" % (n % 2)))
            }
            for shard in range(2)
        }
        return contents(write_pack(write(tmp_path / suffix[1:], files), tmp_path / f"pack{suffix}", workers=1).path)

    assert pack(".tar", "jpg", "cls") == pack(".tar.gz", "input.jpg", "output.cls") and not caplog.text
    assert photos_of(write(tmp_path / "one", {"x.tgz": SAMPLE}) / "x.tgz") == {"train/0/a": PHOTOS[0]}


def test_parquet_may_hold_only_paths(root, tmp_path):
    write(tmp_path, {"far.jpg": PHOTOS[0], "download/near.jpg": PHOTOS[1]})
    images = [{"bytes": None, "path": path} for path in (str(tmp_path / "far.jpg"), "near.jpg")]
    write(root, {"train.parquet": parquet({"image": [*images, {"bytes": PHOTOS[2]}], "label": ["a", "b", "c"]})})
    assert list(photos_of(root).values()) == PHOTOS[:3]
    (tmp_path / "far.jpg").unlink()
    (skipped,) = write_pack(root, tmp_path / "pack", skip_bad=True).split("train").skipped
    assert skipped["key"] == "a/far" and "only a path" in skipped["reason"]


def test_parquet_beside_the_folders_that_it_names_is_given_by_itself(root):
    images = [{"bytes": None, "path": f"{folder}/{folder}.jpg"} for folder in "ab"]
    write(root, {"a/a.jpg": PHOTOS[0], "b/b.jpg": PHOTOS[1], "x.parquet": parquet({"image": images, "label": [1, 0]})})
    with pytest.raises(UsageError, match=r"x.parquet.*give them by themselves"):
        photos_of(root)
    assert photos_of(root / "x.parquet") == {"train/1/a": PHOTOS[0], "train/0/b": PHOTOS[1]}


def test_the_devkit_labels_val_as_in_torchvision(root, tmp_path, monkeypatch, caplog):
    devkit = write_devkit(VAL, write_tars(VAL, root))
    found = photos_of(root)
    assert not caplog.text
    monkeypatch.setattr("torchvision.datasets.imagenet._verify_archive", lambda *_: None)  # the real file's checksum
    parse_devkit_archive(root)
    theirs = load_meta_file(root)[1]
    assert found == {f"val/{name}/{each.stem}": each.photo for name, each in zip(theirs, VAL, strict=True)}
    extracted = write(tmp_path / "extracted", {f"val/{each.stem}.JPEG": each.photo for each in VAL})
    assert photos_of(extracted, devkit) == found
    write(root, {devkit.name: {"data/meta.mat": b"another file"}})
    with pytest.raises(UsageError, match="does not hold ImageNet's labels"):
        photos_of(root)


@pytest.mark.parametrize("name", ["winter21_whole.tar", "winter21_whole.tar.gz"])
def test_imagenet_21k(root, caplog, name):
    tars = {f"winter21_whole/{IDS[n]}.tar": tar_bytes([(f"{IDS[n]}_7.JPEG", PHOTOS[n])]) for n in range(3)}
    assert photos_of(write(root, {name: tars})) == {f"train/{IDS[n]}/{IDS[n]}_7": PHOTOS[n] for n in range(3)}
    assert not caplog.text


def test_the_tars_of_classes_keep_their_folders_split(root):
    write(root, {f"{split}/n00000001.tar": {f"{split}.JPEG": PHOTOS[0]} for split in ("train", "val")})
    assert list(photos_of(root)) == ["train/n00000001/train", "val/n00000001/val"]


@pytest.mark.parametrize("cut_from_hubs", [False, True])
def test_the_hubs_names_in_class_folders_find_their_pairs(tmp_path, cut_from_hubs):
    hubs = [each._replace(stem=f"{each.stem}_{each.class_name}") for each in VAL]
    keys = [f"{each.class_name}/{each.stem}" for each in (hubs if cut_from_hubs else VAL)]
    pairs = draw_image_folder(tmp_path / "pairs", [f"val/foregrounds/{key}" for key in keys[:3]])
    (val,) = make_catalogue(find_source(pairs), find_originals(write_image_folder(hubs, tmp_path / "hub"))).splits
    assert list(val.keys()) == sorted(keys) and val.has("original").all() and val.has("foreground").sum() == 3


@pytest.mark.parametrize(
    "header", ["filename,label,id", "Image,Label,id", "file_name,class,label", "file,label,image", "file,class,label"]
)
def test_other_headings_in_a_labels_file(root, header):
    write(root, {"a.jpg": PHOTOS[0], "labels.csv": f"My photos\n{header}\na.jpg,cat,7\n{header}\n".encode()})
    assert list(photos_of(root, root / "labels.csv")) == ["train/cat/a"]


def test_apostrophes_and_headings_in_a_labels_file_merge_nothing(root):
    def listed(text):
        return list(photos_of(write(root, {"labels.csv": text.encode()}), root / "labels.csv"))

    write(root, dict.fromkeys(["'a.jpg", "a.jpg", "007.jpg"], PHOTOS[0]))
    assert listed("file,class\n'a,''90s\na,90s\n'007,'01\n") == ["train/'90s/'a", "train/01/007", "train/90s/a"]
    with pytest.raises(UsageError, match="""'90s' is "'90s" in line 2"""):
        listed("file,class\n007,'90s\na,90s\n")
    with pytest.raises(UsageError, match="two columns are named image and filename"):
        listed("image,filename,label\n007,a,cat\n")


REFUSED = {
    "folder named val": {"pets.tar": labelled(**{"train/a": 0, "val/b": 0})},
    "test_corrupted.* each begin a whole split": {
        f"{n}-00000-of-00001.tar": SAMPLE for n in ("test", "test_corrupted")
    },
    "of-00002.tar .* each begin a whole split": {f"train-00000-of-0000{n}.tar": SAMPLE for n in (1, 2)},
    "label of a do not follow.*--sort=name": {"x.tar": {"a.jpg": PHOTOS[0], **labelled(b=0), "a.cls": b"0"}},
    "images 1.jpg, 2.jpg, since a key ends": {"x.tar": {"a.1.jpg": PHOTOS[0], "a.2.jpg": PHOTOS[1], "a.2.cls": b"1"}},
    "a.cls is not text in UTF-8": {"x.tar": SAMPLE | {"a.cls": "café".encode("latin-1")}},
    "is flat.*extract the tars": {"photos.tgz": {f"photos/{n}/cat/a.jpg": PHOTOS[0] for n in ("train", "val")}},
    "labels fine.cls, coarse.cls": {"x.tar": {"a.jpg": PHOTOS[0], "a.fine.cls": b"1", "a.coarse.cls": b"0"}},
    "Both would be the class 'a_b'": {"x.tar": labelled(a="a/b", b="a_b")},
    "more files after the end": {"x.tar": 2 * tar_bytes(SAMPLE.items())},
    "is the whole train split": {"ILSVRC2012_img_train.tar": SAMPLE, "train/n00000001.tar": SAMPLE},
    "are both the foregrounds of train": {f"{at}foregrounds/a/1.png": PHOTOS[0] for at in ("", "train/")},
    "Decompress any shards": {"x.tar.xz": b""},
    "to_parquet": {"train/data-00000-of-00001.arrow": b""},
    "is flat.*tar --sort=name": SAMPLE,
    "named val, whose images would go into train": {"train.tar": labelled(**{"val/b": 0})},
    "test/0.tar, test_hard/0.tar .* whole split": {f"{n}/0.tar": labelled(**{n: 0}) for n in ("test", "test_hard")},
    "named for train, and lies in val": {"val/train-0.tar": SAMPLE},
    "'0' in its .cls, and '1' in its .json": {"x.tar": SAMPLE | {"a.json": b'{"label": 1}'}},
    "images mask.png, rgb.png": {"x.tar": {"a.cls": b"0", "a.mask.png": b"", "a.rgb.png": b""}},
    "class names lacks: cow": {"x.tar": labelled(a="cow"), "classnames.txt": b"dog\ncat\n"},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_has_two_readings_is_refused(root, message):
    with pytest.raises(UsageError, match=message):
        make_catalogue(find_source(write(root, REFUSED[message])))


NO_DOUBT = {
    "train/3/a": {"x.tar": {"a.mask.png": b"", "a.rgb.jpg": PHOTOS[0], "a.cls": b"3", "a.coarse.cls": b"1"}},
    "train/test/a": {"x.tar": labelled(**{"test/a": "test"})},
    "train/0/a": {"x.tar": SAMPLE | {"a.cls": "0\r\n".encode("utf-8-sig")}},
    "train/1/a": {"train.tar": labelled(a=1), "test.tar": {"a.jpg": b"", "b.jpg": b"", "a.json": b"{}", "c.json": b""}},
}


@pytest.mark.parametrize("key", NO_DOUBT)
def test_what_has_one_reading_is_not_refused(root, key):
    assert photos_of(write(root, NO_DOUBT[key])) == {key: PHOTOS[0]}


def test_shards_that_name_no_split_may_hold_the_folder_of_their_pairs(root, tmp_path):
    pairs = find_source(draw_image_folder(tmp_path / "pairs", ["val/foregrounds/cat/a"]))
    (val,) = make_catalogue(pairs, find_originals(write(root, {"x.tar": labelled(**{"val/a": "cat"})}))).splits
    assert val.name == "val" and val.image(0).files.keys() == {"original", "foreground"}
    with pytest.raises(UsageError, match="named train, whose images would go into val"):
        make_catalogue(pairs, find_originals(write(root, {"x.tar": labelled(**{"train/a": "cat"})})))


def test_a_link_to_the_foregrounds_is_no_second_folder(drawn):
    (drawn[0] / "foregrounds").symlink_to("train/foregrounds")
    assert [split.has("foreground").sum() for split in make_catalogue(find_source(drawn[0])).splits] == [6, 3]


def test_a_list_of_class_names_numbers_labels_that_are_names(root):
    write(root, {"x.tar": labelled(a="cat", b="dog"), "classnames.txt": b"dog\ncat\n"})
    assert make_catalogue(find_source(root)).classes == ["dog", "cat"]


def test_parquets_column_named_image_is_the_photo(root, caplog):
    image = [{"bytes": PHOTOS[0], "path": "val/a.jpg"}]
    write(root, {"x.parquet": parquet({"mask": [{"bytes": b"?"}], "image": image, "label": [0]})})
    assert photos_of(root) == {"train/0/a": PHOTOS[0]} and not caplog.text


def test_the_splits_in_a_zip_of_pairs_are_not_joined(root):
    root.mkdir()
    with zipfile.ZipFile(root / "foregrounds.zip", "w") as archive:
        for split in "train", "val":
            archive.writestr(f"foregrounds/{split}/cat/{split}.png", PHOTOS[0])
    with pytest.raises(UsageError, match=r"would all go into train\. Unzip it"):
        make_catalogue(find_source(root))
    shutil.unpack_archive(root / "foregrounds.zip", root / "unzipped")
    assert [split.name for split in make_catalogue(find_source(root / "unzipped")).splits] == ["train", "val"]


def test_lone_backgrounds_are_no_pairs_and_unused_originals_are_named(drawn, caplog):
    fornet, originals = drawn
    shutil.rmtree(fornet / "train")
    draw_image_folder(fornet / "val/backgrounds/disc", map(str, range(4)))
    lines = list(make_catalogue(find_source(fornet), find_originals(originals), partial=True).overview())
    assert "val: 3 images, 3 with an original and 3 with a pair, and 4 lone backgrounds" in lines
    assert "no original" not in caplog.text and "that have no pairs (1): train" in caplog.text


def test_bench_names_only_its_own_options(root):
    with pytest.raises(UsageError, match="leave --originals out") as refusal:
        find_image_folder(draw_image_folder(root, ["1"]))
    assert "--labels" not in str(refusal.value)
