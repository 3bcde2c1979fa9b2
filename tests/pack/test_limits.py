"""Small files that ask for much memory or time, odd values, and files that say two things."""

import bz2
import lzma
import os
import pickle
import shutil
import struct
import zipfile
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dali_foraug._packing.conversion import workers
from dali_foraug._packing.sources.zips import list_zip
from dali_foraug.errors import PackError, UsageError
from dali_foraug.pack import Pack, write_pack
from dali_foraug.pack.index import write_file
from dali_foraug.pack.manifest import encode_manifest
from tests.capped import assert_outcomes
from tests.pack.pictures import encode, photo, save, zip_fornet


def write_cases(folder, cases):
    """From pairs of a file's bytes and a phrase, to phrases by path."""
    for number, (data, _) in enumerate(cases):
        (folder / str(number)).write_bytes(data)
    return {folder / str(number): phrase for number, (_, phrase) in enumerate(cases)}


def test_patches(tmp_path):
    through_memo = b"".join(b"\x94h" + bytes([level]) + b"\x86" for level in range(60))
    hidden = b"".join(b"K\x00\x30\x94h" + bytes([level]) + b"\x86" for level in range(60))  # a POP before each PUT
    text = b"X" + struct.pack("<I", 4 << 20) + bytes(4 << 20)
    copies = b"\x80\x04c_codecs\nencode\n\x94" + text + b"\x94" + b"h\x00h\x01N\x86R" * 150 + b"."
    wide_mask = pickle.dumps({"fg_mask": np.ones((4000, 4000, 1), bool), "fg_off": (0, 0)})
    cases = [
        (b"\x80\x04})" + b"2\x86" * 60 + b"Ns.", "twice"),
        (b"\x80\x04})" + through_memo + b"Ns.", "twice"),
        (b"\x80\x04})" + hidden + b"Ns.", "twice"),
        (copies, "twice"),
        (wide_mask, "lies outside"),
    ]
    setup = "from PIL import Image; from dali_foraug._packing.conversion.patches import apply_patch"
    assert_outcomes(setup, "apply_patch(path.read_bytes(), Image.new('RGB', (9, 9)))", write_cases(tmp_path, cases))


def zip_of(stream, method, stated):
    """A zip whose one member is this compressed stream, and says that it holds the bytes `stated`."""
    fields = struct.pack("<HHHIIIIHH", 20, 0, method, 0, zlib.crc32(stated), len(stream), len(stated), 1, 0)
    member, entry = b"PK\3\4" + fields + b"x" + stream, b"PK\1\2\x14\0" + fields + bytes(14) + b"x"
    return member + entry + struct.pack("<4s4xHHII2x", b"PK\5\6", 1, 1, len(entry), len(member))


def test_a_zips_member_inflates_no_further_than_its_stated_size(tmp_path):
    zeros = bytes(45_000_000)  # one block of bzip2
    # The same block eight times: its bits fill no whole bytes, so they are joined as a number.
    one = bz2.compress(zeros)
    bits = f"{int.from_bytes(one[4:], 'big'):0{8 * len(one[4:])}b}"
    bits = bits[: bits.rindex(f"{0x177245385090:048b}")] * 8
    bzip2 = one[:4] + int(bits, 2).to_bytes(len(bits) // 8, "big")
    deflater = zlib.compressobj(wbits=-15)
    deflate = (deflater.compress(bytes(1 << 20)) + deflater.flush(zlib.Z_FULL_FLUSH)) * 400
    alone = lzma.compress(b"abc", lzma.FORMAT_ALONE)
    huge_dictionary = b"\x09\x04\x05\0" + alone[:1] + b"\xff" * 4 + alone[13:]
    cases = [
        (zip_of(bzip2, zipfile.ZIP_BZIP2, b"abc"), "damaged"),
        (zip_of(bzip2, zipfile.ZIP_BZIP2, bytes(2)), r"[b'\x00\x00']"),
        (zip_of(deflate, zipfile.ZIP_DEFLATED, b"abc"), "damaged"),
        (zip_of(deflate, zipfile.ZIP_DEFLATED, b""), "[b'']"),
        (zip_of(huge_dictionary, zipfile.ZIP_LZMA, b"abc"), "[b'abc']"),
    ]
    os.mkfifo(tmp_path / "pipe")
    expected = write_cases(tmp_path, cases) | {tmp_path / "pipe": "not a regular file"}
    setup = "from dali_foraug._packing.sources.zips import list_zip"
    assert_outcomes(setup, "[member.read() for member in list_zip(path)]", expected)


def test_zips_joined_end_to_end_are_refused(tmp_path):
    (tmp_path / "a.zip").write_bytes(zip_of(b"1", zipfile.ZIP_STORED, b"1") + zip_of(b"2", zipfile.ZIP_STORED, b"2"))
    with pytest.raises(UsageError, match="several zips"):
        list(list_zip(tmp_path / "a.zip"))


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_member_that_a_zip_holds_twice_is_refused(drawn, tmp_path):
    zips = zip_fornet(drawn[0], tmp_path / "zips")
    with zipfile.ZipFile(zips / "backgrounds_val.zip", "a") as archive:
        archive.writestr("disc/val0.JPEG", encode(photo("another")))
    with pytest.raises(UsageError, match=r"same stem.*disc/val0"):
        write_pack(zips, tmp_path / "pack")


def test_a_jpeg_may_not_have_endless_scans(tmp_path):
    whole = encode(photo(size=(2000, 2000)), progressive=True)
    last = whole.rindex(b"\xff\xda")
    empty_scan = whole[last : last + 10]
    cases = [(whole, "(2000, 2000)"), (whole[:-2] + empty_scan * 200_000 + whole[-2:], "limit of 500 scans")]
    setup = "from dali_foraug._packing import decode_photo"
    assert_outcomes(setup, "decode_photo(path.read_bytes())[0].size", write_cases(tmp_path, cases))


def test_a_worker_is_stopped_at_its_limit_of_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_MOST_MEMORY", 1 << 28)
    save(Image.new("P", (9000, 9000)), tmp_path / "photos/a/x.png")  # 324 MB in RGB
    with pytest.raises(PackError, match=r"out of memory, of which it may take at most 0.25 GiB.*x\.png"):
        write_pack(tmp_path / "photos", tmp_path / "pack")


def test_a_worker_keeps_a_lower_limit_of_memory(tmp_path):
    setup = """
from dali_foraug._packing.conversion.workers import start_workers
resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 7 << 30))
def workers_limit():
    with start_workers(1) as pool:
        return pool.call(resource.getrlimit, resource.RLIMIT_DATA)
"""
    assert_outcomes(setup, "workers_limit()", {tmp_path: str((6 << 30, 7 << 30))})


def test_a_worker_is_stopped_at_its_limit_of_time(monkeypatch):
    monkeypatch.setattr(workers, "_MOST_CPU_SECONDS", 0.2)
    with workers.start_workers(1) as pool, pytest.raises(workers.WorkerDied, match=r"limit of 0.2 s"):
        pool.call(sum, range(1 << 34))


def test_odd_ratios_files(tmp_path):
    cases = [
        (b"[" * 100_000, "not valid JSON"),
        (b'{"a/x": ' + b"1" * 5000 + b"}", "not valid JSON"),
        (b'[["a/x", 0.5]]', "does not map"),
        (b'{"a/x": {"b": 0.5}}', "no share"),
        (b'{"a/\\ud83d": NaN}', "no share"),
        (b'{"a/x": 1' + b"0" * 400 + b"}", "no share"),
        (b"", "limit of 2 GiB"),
    ]
    expected = write_cases(tmp_path, cases) | {tmp_path: "not a regular file"}
    os.truncate(tmp_path / str(len(cases) - 1), 3 << 30)
    assert_outcomes("from dali_foraug._packing.sources.ratios import read_ratios", "read_ratios(path)", expected)


@pytest.mark.parametrize("other", ["disc/val0.JPEG", "val/backgrounds/disc/val0.png"])
def test_an_image_may_have_its_ratio_twice_but_not_two_ratios(drawn, tmp_path, other):
    path = drawn[0] / "fg_bg_ratios_val.json"
    path.write_text(f'{{"disc/val0.JPEG": 0.25, "wedge/val0.JPEG": 0.125, "{other}": 0.5}}')
    with pytest.raises(UsageError, match=r"gives disc/val0 two different ratios, 0\.25 and 0\.5"):
        write_pack(drawn[0] / "val", tmp_path / "pack")
    of_no_image = '0.25, "disc/gone.jpg": 0.1, "disc/gone.png": 0.2'
    path.write_text(path.read_text().replace("0.5", of_no_image))
    assert write_pack(drawn[0] / "val", tmp_path / "pack").split("val").index["ratio"][0] == 0.25


@pytest.mark.parametrize("other", ["fg_bg_ratios_validation.json", "val/fg_bg_ratios_val.json"])
def test_two_ratios_files_for_a_split_must_agree(drawn, tmp_path, other):
    (drawn[0] / "fg_bg_ratios_val.json").write_text('{"disc/val0.JPEG": 0.25}')
    (drawn[0] / other).write_text('{"disc/val0.JPEG": 0.5}')
    with pytest.raises(UsageError, match="give different ratios for val"):
        write_pack(drawn[0] / "val", tmp_path / "pack")
    (drawn[0] / other).write_text('{\n  "disc/val0.JPEG": 0.25\n}')
    assert write_pack(drawn[0] / "val", tmp_path / "pack").split("val").index["ratio"][0] == 0.25


def forge(folder, val=None, **changes):
    """Changes the manifest, or its record of `val`, under a right checksum."""
    manifest = Pack(folder).manifest
    manifest.splits["val"] = replace(manifest.splits["val"], **val or {})
    (folder / "manifest.json").write_bytes(encode_manifest(replace(manifest, **changes)))


def test_odd_manifests_and_keys(clean_pack, tmp_path):
    shard = clean_pack.manifest.splits["val"].shards[0]
    odd = [{"counts": {}}, {"counts": 1}, {"skipped": None}, {"skipped": [{"key": 1}]}, {"rows": 1e400}]
    odd += [{"shards": [replace(shard, size=size)]} for size in (-1, 1 << 64, "1")]
    changes = [{"val": each} for each in odd] + [{"classes": [[]] * 3}, {"splits": {}}, {"format": True}]
    names = [*map(str, range(len(changes))), "large", "pipe", "keys"]
    *forged, large, pipe, keys = (shutil.copytree(clean_pack.path, tmp_path / name) for name in names)
    for folder, change in zip(forged, changes, strict=True):
        forge(folder, **change)
    os.truncate(large / "manifest.json", 3 << 30)
    (pipe / "manifest.json").unlink()
    os.mkfifo(pipe / "manifest.json")
    forge(keys, {"keys": write_file(keys / "val-keys.bin", [struct.pack("<4Q", 0, 4, 0, 4), b"stem"])})
    expected = dict.fromkeys(forged, "manifest.json is damaged")
    expected |= {large: "limit of 2 GiB", pipe: "not a regular file", keys: "out of order", clean_pack.path: "val0"}
    assert_outcomes("from dali_foraug.pack import Pack", "list(Pack(path).split('val').keys)", expected)


def test_a_pack_whose_classes_are_spelt_alike_gives_no_originals(drawn, pack_copy, tmp_path):
    forge(pack_copy, classes=["disc", "caf\u00e9", "cafe\u0301"])
    with pytest.raises(UsageError, match="two classes named caf\u00e9"):
        write_pack(drawn[0], tmp_path / "pack", originals=pack_copy)
