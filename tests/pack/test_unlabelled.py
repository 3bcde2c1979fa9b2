"""`pack --unlabelled`, and objects that come with nothing to measure them against."""

import json
import shutil

import pytest

from dali_foraug import ForAugLoader
from dali_foraug._packing import list_photos
from dali_foraug.errors import UsageError
from dali_foraug.pack import verify_pack, write_pack
from tests.pack.shards import PHOTOS, parquet, write
from tests.pack.test_commands import run

A, B, C, D = PHOTOS


def originals_of(pack):
    splits = map(pack.split, pack.splits)
    return {
        f"{split.name}/{key.removeprefix('unlabelled/')}": split.read(row, "original")
        for split in splits
        for row, key in enumerate(split.keys)
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.jpg": A, "b.JPG": B}, {"train/a": A, "train/b": B}),
        ({"a.jpg": A, "x/a.jpg": B, "x/y/a.jpg": C}, {"train/a": A, "train/x/a": B, "train/x/y/a": C}),
        ({"images/x/a.jpg": A, "images/y/a.jpg": B}, {"train/images/x/a": A, "train/images/y/a": B}),
        ({"Train/a.jpg": A, "valid/x/a.jpg": B, "test/a.jpg": C}, {"train/a": A, "val/x/a": B, "test/a": C}),
        ({"train-0.tar": {"a.jpg": A, "a.txt": b"a cat"}, "val-0.tar": {"a.jpg": B}}, {"train/a": A, "val/a": B}),
        ({"photos.tgz": {"x/a.jpg": A, "y/a.jpg": B}}, {"train/a.jpg": A, "train/a.jpg~2": B}),
        (
            {"0.tar": {"a.jpg": A, "a.cls": b"7", "b.jpg": B, "b.json": b'{"label": [1, 2]}', "c.jpg": C}},
            {"train/a": A, "train/b": B, "train/c": C},
        ),
        ({"ILSVRC2012_img_val.tar": {"a.JPEG": A}, "n00000001.tar": {"b.JPEG": B}}, {"val/a": A, "train/b": B}),
    ],
)
def test_every_photo_is_packed_as_one_class(root, tmp_path, files, expected):
    pack = write_pack(write(root, files), tmp_path / "pack", unlabelled=True)
    assert list(pack.classes) == ["unlabelled"] and originals_of(pack) == expected and not verify_pack(pack.path)


@pytest.mark.parametrize("labels", [{}, {"label": [3, 5]}, {"labels": [[1, 2], []]}])
def test_parquet_needs_no_usable_labels(root, tmp_path, labels):
    images = [{"bytes": A, "path": "a.jpg"}, {"bytes": B, "path": "b.jpg"}]
    write(root, {"data/train-0.parquet": parquet({"image": images, **labels})})
    pack = write_pack(root, tmp_path / "pack", unlabelled=True)
    assert list(pack.classes) == ["unlabelled"] and originals_of(pack) == {"train/a": A, "train/b": B}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": A, "0.tar": {"b.jpg": B}}, r"images outside.*a.jpg"),
        ({"set/train/a.jpg": A, "set/val/a.jpg": B}, "folder named val, whose images would go into train"),
        ({"0.tar": {"at 10.11.jpg": A, "at 10.12.jpg": B}}, "first dot.*extract the tar"),
        ({"0.tar": {"train/a.jpg": A, "val/a.jpg": B}}, "has a folder named val"),
        ({"notes.txt": b""}, "no images.*photos, tars or Parquet"),
    ],
)
def test_a_source_with_two_readings_or_none_is_refused(root, tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        write_pack(write(root, files), tmp_path / "pack", unlabelled=True)


def test_what_contradicts_it_is_refused_by_name(drawn, clean_pack, tmp_path):
    fornet, photos = drawn
    for source, options, message in [
        (fornet, {"originals": photos}, "--unlabelled.*--originals"),
        (photos, {"labels": "labels.csv"}, "--unlabelled.*--labels"),
        (fornet, {}, "ForNet's folders.*--unlabelled"),
        (clean_pack.path, {}, "is a pack.*--unlabelled"),
    ]:
        with pytest.raises(UsageError, match=message):
            write_pack(source, tmp_path / "pack", unlabelled=True, **options)


def test_from_the_error_of_a_flat_folder_to_a_batch(root, tmp_path, capsys):
    pack = tmp_path / "pack"
    status, _, errors = run(capsys, "pack", write(root, {"a.jpg": A, "b.jpg": D}), pack)
    assert status == 1 and "is flat" in errors and "--unlabelled" in errors
    with pytest.raises(UsageError, match=r"is flat(?!.*--unlabelled)"):  # `segment` has no such flag
        list_photos(root)
    status, _, errors = run(capsys, "pack", root, pack, "--unlabelled")
    assert status == 0 and "1 class: 'unlabelled'" in errors
    assert json.loads(run(capsys, "info", pack, "--json")[1])["splits"]["train"]["originals"] == 2
    assert run(capsys, "preview", pack, "-o", tmp_path / "preview.png")[0] == 0
    ((images, labels),) = ForAugLoader(pack, batch_size=2, device="cpu")
    assert images.shape == (2, 3, 224, 224) and labels.tolist() == [0, 0]


@pytest.mark.parametrize("kept", [None, "backgrounds", "originals", "ratios"])
def test_objects_with_nothing_to_measure_them_against_are_warned_of(drawn, tmp_path, caplog, kept):
    fornet, photos = drawn
    for path in fornet.glob("*.json"):
        path.unlink()
    if kept != "backgrounds":
        shutil.rmtree(fornet / "train/backgrounds")
    if kept == "ratios":
        (fornet / "fg_bg_ratios_train.json").write_text('{"disc/train0": 0.2}')
    write_pack(fornet, tmp_path / "pack", originals=photos if kept == "originals" else None)
    assert ("train: 6 objects have no background" in caplog.text) == (kept is None)
    assert caplog.text.count("share of its own file") == (kept is None)
