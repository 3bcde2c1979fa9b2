"""Stand-ins for every form in which ImageNet is held, alone and as the originals of ForNet's patches."""

import json
import shutil
import tarfile
from importlib.util import find_spec

import pytest

from dali_foraug._packing.catalogue.catalogue import make_catalogue
from dali_foraug._packing.output.shards import Shard
from dali_foraug._packing.sources.detect import find_originals, find_source
from dali_foraug.benchmarks.support.downloads import (
    WRITERS,
    kaggle_labels,
    read_samples,
    tar_bytes,
    write_image_folder,
    write_patches,
    write_tars,
)
from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import verify_pack, write_pack
from tests.pack.pictures import draw_fornet, encode, photo
from tests.pack.test_copy import everything_in
from tests.pack.test_faults import pause_after_a_shard, shard_times, start

needs_pyarrow = pytest.mark.skipif(not find_spec("pyarrow"), reason="pyarrow is not installed")
LAYOUTS = [pytest.param(name, marks=[needs_pyarrow] * (name == "parquet")) for name in [*WRITERS, "pack"]]
JPEG = encode(photo())


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    fornet, originals = draw_fornet(tmp_path_factory.mktemp("drawn"), train=50, val=2)
    drawn = read_samples(originals, fornet)
    ids = {"disc": "n00000001", "square": "n00000002", "wedge": "n00000003"}
    stems = {"train": "{}_{}", "val": "ILSVRC2012_val_{1:08d}"}
    return [
        each._replace(class_name=ids[each.class_name], stem=stems[each.split].format(ids[each.class_name], number))
        for number, each in enumerate(drawn)
    ]


@pytest.fixture(scope="module")
def patches(samples, tmp_path_factory):
    return write_patches(samples, tmp_path_factory.mktemp("fornet") / "download")


@pytest.fixture(scope="module")
def expected(samples, patches, tmp_path_factory):
    root = tmp_path_factory.mktemp("expected")
    return everything_in(write_pack(patches, root / "pack", originals=write_image_folder(samples, root / "photos")))


def download(layout, samples, folder):
    """The folder, and the labels file that it needs."""
    if layout == "pack":
        photos = write_image_folder(samples, folder.with_name("loose"))
        return write_pack(photos, folder, max_side=10_000).path, None
    return WRITERS[layout](samples, folder), folder / "labels.csv" if layout == "flat" else None


def labels_and_originals(pack):
    return {
        (split.name, key.partition("/")[2]): (int(split.index["label"][row]), split.read(row, "original"))
        for split in map(pack.split, pack.splits)
        for row, key in enumerate(split.keys)
    }


def pack_alone(layout, samples, tmp_path):
    folder, labels = download(layout, samples, tmp_path / "download")
    if layout == "tars":
        (folder / "LOC_val_solution.csv").write_bytes(kaggle_labels(samples))
    return write_pack(folder, tmp_path / "pack", labels=labels, max_side=10_000)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_photos_and_labels(samples, tmp_path, caplog, layout):
    few = [each for number, each in enumerate(samples) if each.split == "val" or number % 25 == 0]
    pack = pack_alone(layout, few, tmp_path)
    assert pack.classes == ["n00000001", "n00000002", "n00000003"] and not caplog.text
    assert labels_and_originals(pack) == {(s.split, s.stem): (pack.classes.index(s.class_name), s.photo) for s in few}


@pytest.fixture(scope="module")
def real_originals(real_data, tmp_path_factory):
    pack = write_pack(real_data / "imagenet-sample", tmp_path_factory.mktemp("real") / "pack", max_side=10_000)
    return labels_and_originals(pack)


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_each_layout_of_the_real_sample_equals_its_image_folder(real_data, real_originals, tmp_path, layout):
    pack = pack_alone(layout, read_samples(real_data / "imagenet-sample"), tmp_path)
    assert labels_and_originals(pack) == real_originals


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_patches_on_each_layout_resume_to_the_same_images(samples, patches, expected, tmp_path, monkeypatch, layout):
    folder, labels = download(layout, samples, tmp_path / "download")
    written, write = [], Shard.write

    def write_or_stop(shard, images):
        written.append(shard.tar_path)
        if len(written) == 2:
            next(images)
            raise KeyboardInterrupt
        return write(shard, images)

    monkeypatch.setattr(Shard, "write", write_or_stop)
    with pytest.raises(KeyboardInterrupt):
        write_pack(patches, tmp_path / "pack", originals=folder, labels=labels, workers=1)
    pack = write_pack(patches, tmp_path / "pack", originals=folder, labels=labels, workers=1)
    assert written.count(written[0]) == 1
    assert everything_in(pack) == expected


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_killed_run_on_each_layout_resumes(samples, patches, expected, tmp_path, layout):
    folder, labels = download(layout, samples, tmp_path / "download")
    target = tmp_path / "pack"
    with start(patches, target, "--originals", folder, *(["--labels", labels] if labels else [])) as process:
        pause_after_a_shard(process, target)
        process.kill()
    before = shard_times(target)
    assert everything_in(write_pack(patches, target, originals=folder, labels=labels)) == expected
    assert before & shard_times(target) and verify_pack(target) == []


def test_the_command_says_what_it_found_and_both_downloads_may_share_a_folder(samples, patches, tmp_path, capsys):
    folder = shutil.copytree(patches, write_tars(samples, tmp_path / "all"), dirs_exist_ok=True)
    assert main(["pack", str(folder), str(tmp_path / "pack"), "--originals", str(folder), "--json"]) == 0
    output, errors = capsys.readouterr()
    assert json.loads(output)["splits"]["val"]["pairs"] == 6
    assert errors.splitlines() == [
        f"{folder}: ForNet's patches",
        f"{folder}: ImageNet's tars",
        "train: 150 images, 150 with an original and 150 with a pair",
        "val: 6 images, 6 with an original and 6 with a pair",
        "3 classes: 'n00000001', 'n00000002', 'n00000003'",
    ]


def test_a_flat_val_is_whole_only_with_kaggles_labels(samples, tmp_path, caplog):
    patches, tars = write_patches(samples[:-1], tmp_path / "patches"), write_tars(samples, tmp_path / "tars")
    assert len(make_catalogue(find_source(patches), find_originals(tars), partial=True).splits[1]) == 5
    assert "images of val that have no label (1)" in caplog.text and "LOC_val_solution.csv" in caplog.text
    (labels := tmp_path / "any.csv").write_bytes(kaggle_labels(samples))
    assert len(make_catalogue(find_source(patches), find_originals(tars, labels)).splits[1]) == 6
    with pytest.raises(UsageError, match=r"img_val.tar is flat.*LOC_val_solution.csv"):
        make_catalogue(find_source(tars))


def test_the_tars_of_the_classes_need_not_be_in_one(samples, tmp_path):
    with tarfile.open(write_tars(samples, tmp_path / "tars") / "ILSVRC2012_img_train.tar") as outer:
        (tmp_path / "half/train").mkdir(parents=True)
        for member in outer:
            (tmp_path / "half/train" / member.name).write_bytes(outer.extractfile(member).read())
    (train,) = make_catalogue(find_source(tmp_path / "half")).splits
    assert set(train.keys()) == {f"{s.class_name}/{s.stem}" for s in samples if s.split == "train"}


def test_missing_zips_and_originals_are_named_before_any_work(samples, patches, tmp_path, caplog):
    partial = shutil.copytree(patches, tmp_path / "partial", ignore=shutil.ignore_patterns("train_7.*", "train_19.*"))
    tars = write_tars(samples[1:], tmp_path / "tars")
    for source, originals, message in [
        (partial, tars, "lacks train_7.zip, train_19.zip of ForNet's twenty"),
        (patches, tars, "patches of n00000001/n00000001_0 have no original"),
        (patches, None, "need ImageNet's photos"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_pack(source, tmp_path / "pack", originals=originals)
    assert not (tmp_path / "pack").exists()
    train = write_pack(partial, tmp_path / "pack", originals=tars, skip_bad=True).split("train")
    assert train.skipped == [{"key": "n00000001/n00000001_0", "part": "patch", "reason": "it has no usable original"}]
    assert "packing without train_7.zip, train_19.zip" in caplog.text


def shards(folder, **members_by_name):
    folder.mkdir(exist_ok=True)
    for name, members in members_by_name.items():
        (folder / f"{name}.tar").write_bytes(tar_bytes(members.items()))
    return folder


def keys_and_labels(*sources):
    catalogue = make_catalogue(find_source(sources[0]), *map(find_originals, sources[1:]), partial=True)
    return {image.key: image.label for split in catalogue.splits for image in split}


def test_shards_keep_their_own_numbers(tmp_path, caplog):
    members = {"a.jpg": JPEG, "a.cls": b"10\n", "a.seg.png": b"", "x/b.webp": JPEG, "x/b.json": b'{"label": 2}'}
    folder = shards(tmp_path, train0=members, train2={"c.jpg": JPEG, "c.cls": b"0", "d.jpg": JPEG})
    assert keys_and_labels(folder) == {"10/a": 10, "2/b": 2, "0/c": 0}
    assert all(text in caplog.text for text in ("number 1", "no label (1)"))
    (folder / "classnames.txt").write_text("\n".join(["crane", "x", "crane", *"abcdefg", "a/b"]))
    assert keys_and_labels(folder) == {"a_b/a": 10, "crane (2)/b": 2, "crane/c": 0}


def test_a_key_that_a_shard_holds_twice_is_refused(tmp_path):
    sample, folder = {"a.jpg": JPEG, "a.cls": b"0"}, tmp_path
    (folder / "train0.tar").write_bytes(tar_bytes([*sample.items(), *sample.items()]))
    with pytest.raises(UsageError, match=r"holds a\.jpg twice"):
        keys_and_labels(folder)


def test_numbered_classes_take_their_names_from_the_pairs_unless_they_disagree(drawn, tmp_path):
    pairs = drawn[0] / "val"
    for path in pairs.glob("*/*/*"):
        path.rename(path.with_stem(path.parent.name))
    members = {"wedge.jpg": JPEG, "wedge.cls": b"0", "disc.jpg": JPEG, "disc.cls": b"1"}
    photos = shards(tmp_path / "photos", val=members | {"square.jpg": JPEG, "square.cls": b"2"})
    assert keys_and_labels(pairs, photos) == {"wedge/wedge": 0, "disc/disc": 1, "square/square": 2}
    shards(photos, val=members | {"square.jpg": JPEG, "square.cls": b"1"})
    with pytest.raises(UsageError, match=r"square.jpg has label 1 and is in square, but \S+disc.jpg has label 1"):
        keys_and_labels(pairs, photos)


@pytest.mark.parametrize("label", [b"-7", b"99999999999", b"cat"])
def test_a_label_that_fits_no_class_is_refused(tmp_path, label):
    with pytest.raises(UsageError, match=r"train.tar/b.jpg has the label"):
        keys_and_labels(shards(tmp_path, train={"a.jpg": JPEG, "a.cls": b"0", "b.jpg": JPEG, "b.cls": label}))


@needs_pyarrow
def test_parquet_with_no_paths_other_columns_and_an_unlabelled_test_split(tmp_path, caplog):
    import pyarrow as pa
    import pyarrow.parquet as pq

    metadata = {"huggingface": json.dumps({"info": {"features": {"digit": {"names": ["zero", "one"]}}}})}
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    for split, labels in {"train": [1, 0, 0], "test": [-1, -1, -1]}.items():
        table = pa.table({"img": pa.array([{"bytes": JPEG}, {"bytes": JPEG}, None], kind), "digit": labels})
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / f"{split}-00000-of-00002.parquet")
    pack = write_pack(tmp_path, tmp_path / "pack", skip_bad=True, partial=True)
    assert (pack.classes, pack.splits) == (["zero", "one"], ["train"])
    assert list(pack.split("train").keys) == [
        f"{n}/train-00000-of-00002-000000{i}" for n, i in (("zero", 1), ("one", 0))
    ]
    assert all(text in caplog.text for text in ("number 1", "holds no bytes"))


@pytest.mark.parametrize("layout", LAYOUTS[2:3] + LAYOUTS[4:7])
def test_a_download_that_was_cut_short_is_named(samples, tmp_path, layout):
    folder, _ = download(layout, samples, tmp_path / "download")
    path = max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    whole = path.read_bytes()
    for size in 0, 1024, 2048, len(whole) // 2:
        path.write_bytes(whole[:size])
        with pytest.raises(UsageError, match=rf"{path.name}.*Download or copy it again"):
            make_catalogue(find_source(folder))
