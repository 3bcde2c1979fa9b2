import os
import shutil
import zlib
from dataclasses import replace

import numpy as np
import pytest

from dali_foraug._support.instruction_set import VARIABLE, InstructionSet, instruction_set
from dali_foraug._support.library import library
from dali_foraug.benchmarks.support.cpu_time import cpu_time_in
from dali_foraug.benchmarks.support.synthetic import inflate_pack
from dali_foraug.errors import PackError
from dali_foraug.pack import Pack, verify_pack
from dali_foraug.pack.format import PART, ROW
from dali_foraug.pack.index import index_header, write_file
from dali_foraug.pack.manifest import encode_manifest
from dali_foraug.pack.ranges import cause_of
from dali_foraug.pack.storage import Storage
from tests.pack.pictures import zip_fornet


def flip(path, offset):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1 << offset % 8]), offset)


def test_what_is_not_a_pack_is_told_apart(drawn, clean_pack, tmp_path):
    fornet, originals = drawn
    zips = zip_fornet(fornet, tmp_path / "zips")
    (originals / "manifest.json").write_text("[]")
    for path, message in [
        (tmp_path / "absent", "does not exist"),
        (fornet, "ForNet's files.*dali-foraug pack"),
        (fornet / "train", "ForNet's files"),
        (zips, "ForNet's files"),
        (zips / "foregrounds_train.zip", "is a file.*dali-foraug pack"),
        (originals, "ImageFolder.*dali-foraug pack"),
        (clean_pack.path / "manifest.json", "Give the whole folder"),
    ]:
        with pytest.raises(PackError, match=message):
            Pack(path)


def test_an_unknown_split_lists_the_known_ones(clean_pack):
    with pytest.raises(PackError, match=r"no split 'test'.*train, val"):
        clean_pack.split("test")


def test_a_newer_format_asks_for_an_upgrade(pack_copy):
    path = pack_copy / "manifest.json"
    path.write_text(path.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(PackError, match=r"format 3.*Upgrade"):
        Pack(pack_copy)


@pytest.mark.parametrize("name", ["manifest.json", "train-index.npy", "train-keys.bin", "train-000000.tar"])
def test_a_short_or_missing_file_is_named_at_open(pack_copy, name):
    path = pack_copy / name
    for size in (path.stat().st_size - 1, 0):
        os.truncate(path, size)
        with pytest.raises(PackError, match=f"{name} is damaged.*Copy or stage the pack again"):
            Pack(pack_copy).split("train")
    path.unlink()
    with pytest.raises(PackError, match=f"{name} is missing"):
        Pack(pack_copy).split("train")
    if name != "manifest.json":
        assert [name in problem.message for problem in verify_pack(pack_copy)] == [True]


@pytest.mark.parametrize("name", ["manifest.json", "val-index.npy", "val-keys.bin"])
def test_every_flipped_byte_outside_the_shards_is_found_at_open(pack_copy, name):
    for offset in range((pack_copy / name).stat().st_size):
        flip(pack_copy / name, offset)
        with pytest.raises(PackError):
            Pack(pack_copy).split("val")
        flip(pack_copy / name, offset)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("original.shard", 1, "original shard"),
        ("background.offset", 2**64 - 1, "background byte range"),
        ("foreground.size", 2**32 - 4, "foreground byte range"),
        ("background.width", 0, "background height or width"),
        ("original.height", 65_535, "original height or width"),
        ("foreground_jpeg_size", 2**32 - 1, "mask size"),
        ("original_jpeg_size", 0, "original JPEG size"),
        ("background_jpeg_size", 2**32 - 1, "background JPEG size"),
        ("mask_size", 4, "mask size"),
        ("label", 3, "label"),
        ("label", 0, "label"),
        ("ratio", np.nan, "ratio"),
        ("ratio", np.inf, "ratio"),
        ("mean_alpha", -1, "mean_alpha"),
    ],
)
def test_impossible_values_under_a_right_checksum_are_refused(pack_copy, field, value, message):
    manifest = Pack(pack_copy).manifest
    rows = column = np.load(pack_copy / "train-index.npy")
    for name in field.split("."):
        column = column[name]
    column[4] = value
    index = write_file(pack_copy / "train-index.npy", [index_header(len(rows)), rows.tobytes()])
    manifest.splits["train"] = replace(manifest.splits["train"], index=index)
    (pack_copy / "manifest.json").write_bytes(encode_manifest(manifest))
    with pytest.raises(PackError, match=f"row 4 has an impossible {message}"):
        Pack(pack_copy).split("train")


def test_a_read_checks_its_bytes_and_names_the_image(pack_copy):
    split = Pack(pack_copy).split("train")
    flip(split.shard_paths[0], int(split.index["background"]["offset"][3]) + 100)
    with pytest.raises(PackError, match="background of square/train1 is damaged"):
        split.read(3, "background")
    split.shard_paths[0].unlink()
    with pytest.raises(PackError, match="mask of disc/train0"):
        split.read(0, "mask")


def test_verify_traces_a_flipped_byte_in_any_block_to_its_image(pack_copy):
    split = Pack(pack_copy).split("val")
    (path,) = split.shard_paths
    foregrounds = split.index["foreground"]
    ends = (foregrounds["offset"] + foregrounds["size"] + 511) // 512 * 512
    owners = [[key] for key in split.keys] + [[]]  # the tar's end belongs to no image
    for offset in range(0, path.stat().st_size, 173):
        flip(path, offset)
        problems = verify_pack(pack_copy)
        assert path.name in problems[0].message
        assert [problem.image for problem in problems[1:]] == owners[np.searchsorted(ends, offset, "right")]
        flip(path, offset)
    assert verify_pack(pack_copy) == []


def test_the_index_is_a_read_only_map_that_numpy_also_opens(clean_pack):
    index = clean_pack.split("train").index
    assert isinstance(index, np.memmap) and index.dtype == ROW and not index.flags.writeable
    np.testing.assert_array_equal(np.load(clean_pack.path / "train-index.npy"), index)


@pytest.fixture
def long_split(clean_pack, tmp_path):
    """Its index spans many pages, and so many rows are gathered through its mapping."""
    split = inflate_pack(clean_pack.path, tmp_path / "inflated", 5000).split("train")
    return split, tmp_path / "inflated" / "train-index.npy", np.random.default_rng(0).integers(0, 5000, 1001)


def test_scattered_rows_come_from_the_mapping_and_equal_the_files(long_split):
    split, path, numbers = long_split
    numbers[:2] = 4999, 0
    with cpu_time_in(library(), "gather_mapped") as calls:
        np.testing.assert_array_equal(split.rows(numbers), np.load(path)[numbers])
    assert len(calls) == 1


@pytest.mark.parametrize("kept_bytes", [0, 100_000, 1024 + 5000 * ROW.itemsize - 1])
def test_a_mapped_index_that_is_cut_short_is_an_error_until_it_is_whole(long_split, kept_bytes):
    split, path, numbers = long_split
    whole, expected = path.read_bytes(), split.rows(numbers)
    os.truncate(path, kept_bytes)
    with pytest.raises(PackError, match="changed while it was in use"):
        split.rows(numbers)
    path.write_bytes(whole)
    np.testing.assert_array_equal(split.rows(numbers), expected)


@pytest.mark.parametrize("name", ["manifest.json", "train-index.npy", "train-keys.bin", "train-000000.tar"])
@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_file_that_is_repaired_by_a_rename_is_read_again(pack_copy, name, is_noticed):
    def read():
        return Pack(pack_copy).fingerprint, list(split.keys), split.read(0, "original")

    split, path = Pack(pack_copy).split("train"), pack_copy / name
    expected, repaired = read(), shutil.copy(path, pack_copy / "repaired")
    os.truncate(path, 9)
    if is_noticed:
        with pytest.raises(PackError, match=name):
            read()
    os.replace(repaired, path)
    assert read() == expected


def test_the_mapped_gather_stops_before_an_offset_outside_the_file():
    file, pieces = np.arange(256, dtype=np.uint8), np.zeros((65, 2), np.uint8)
    for last, copied in (254, 65), (255, 64), (-1, 64):
        offsets = np.array([*range(64), last])
        assert library().gather_mapped(file.ctypes.data, 256, offsets.ctypes.data, 65, 2, pieces.ctypes.data) == copied
    assert pieces[63:].tolist() == [[63, 64], [254, 255]]


def test_keys_act_as_a_list(clean_pack):
    keys = clean_pack.split("val").keys
    assert list(keys) == keys[:] == ["disc/val0", "square/val0", "wedge/val0"]
    assert (keys[-1], keys[np.uint32(1)], keys.index("square/val0")) == ("wedge/val0", "square/val0", 1)
    with pytest.raises(IndexError):
        keys[3]


@pytest.mark.parametrize("size", [1, 31, 32, 33, 4096 * 32, 4096 * 32 + 45, 1_000_003])
@pytest.mark.parametrize("lowest", [0, 255])
@pytest.mark.parametrize("instructions", [each.name for each in InstructionSet if each <= instruction_set()])
def test_reads_check_zlibs_checksum_at_any_size(tmp_path, monkeypatch, size, lowest, instructions):
    monkeypatch.setenv(VARIABLE, instructions)
    data = np.random.default_rng(size).integers(lowest, 256, size, np.uint8).tobytes()
    (tmp_path / "shard").write_bytes(b"abc" + data)
    for checksum, status in (zlib.adler32(data), 0), (zlib.adler32(data) ^ 1 << 16, -2):
        part = np.array((3, 0, size, checksum, 1, 1), PART)[()]
        assert Storage(tmp_path, ["shard"]).read_part(part) == (data, status)


@pytest.mark.parametrize("offset", [9, 2**62 - 1, 2**63 - 1, 2**63, 2**64 - 1])
def test_an_offset_past_the_end_is_damage_and_is_not_retried(tmp_path, caplog, offset):
    (tmp_path / "shard").write_bytes(b"short")
    part = np.zeros((), PART)
    part["offset"], part["size"] = offset, 4
    _, status = Storage(tmp_path, ["shard"]).read_part(part[()])
    assert cause_of(status) == "the file ends early" and not caplog.text


def test_a_dropped_split_leaves_no_file_open(clean_pack):
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        clean_pack.split("train").read(0, "original")
    assert len(os.listdir("/proc/self/fd")) <= before


def test_an_inflated_pack_is_valid(clean_pack, tmp_path):
    pack = inflate_pack(clean_pack.path, tmp_path / "inflated", 70_001)
    split = pack.split("train")
    assert split.num_images == len(set(split.keys)) == split.counts["original"]["stored"] == 70_001
    assert len(np.unique(split.index["label"])) == len(pack.classes) == 1000
    assert split.read(70_000, "mask") == clean_pack.split("train").read(70_000 % 6, "mask")
    assert verify_pack(pack.path) == []
