"""Damaged input gives the files that it holds, or one of our own errors. Sound input gives them all."""

import gzip
import io
import os
import pickle
import random
import tarfile
import zipfile
from collections import Counter

import numpy as np
import pytest

from dali_foraug._packing.catalogue.catalogue import make_catalogue
from dali_foraug._packing.conversion.patches import apply_patch
from dali_foraug._packing.image_files import BadImage
from dali_foraug._packing.sources.detect import find_source
from dali_foraug._packing.sources.tars import list_tar
from dali_foraug._packing.sources.zips import list_zip
from dali_foraug.benchmarks.support.downloads import WRITERS, Sample
from dali_foraug.errors import UsageError
from tests.pack.pictures import photo

ROUNDS = int(os.environ.get("FORAUG_FUZZ_ROUNDS", 200))
FILES = {"a/1.jpg": b"one" * 50, "猫/" + "long" * 40: b"2", "b/2.jpg": bytes(range(256))}


def damaged(data, rounds=ROUNDS):
    draw = random.Random(0)
    used = np.flatnonzero(np.frombuffer(data, np.uint8)).tolist()  # a tar is mostly padding
    for _ in range(rounds):
        copy = bytearray(data)
        for place in draw.choices(used, k=draw.choice([1, 1, 2, 8])):
            kinds = [draw.randbytes(1), draw.randbytes(1), b"\0", b"\xff" * 4, b"", data[draw.choice(used) :][:4]]
            new = draw.choice(kinds)
            copy[place : place + max(len(new), 1)] = new
        yield bytes(copy[: draw.choice(used)] if draw.random() < 0.1 else copy)


def zip_bytes(method):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.comment = b"a comment"
        for name, data in FILES.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("zip64", [False, True])
def test_zips(tmp_path, monkeypatch, method, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    path, whole = tmp_path / "a.zip", zip_bytes(method)
    for prefix in b"", b"a program that extracts it":
        path.write_bytes(prefix + whole)
        assert {member.name: member.read() for member in list_zip(path)} == FILES
    for data in damaged(whole):
        path.write_bytes(data)
        try:
            contents = {member.name: member.read() for member in list_zip(path)}
        except (UsageError, BadImage):
            continue
        assert contents == FILES


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_damaged_tar_never_loses_members_in_silence(tmp_path, format):
    with tarfile.open(path := tmp_path / "a.tar", "w", format=format) as tar:
        for name, data in FILES.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    assert {member.name: member.read() for member in list_tar(path)} == FILES
    for data in damaged(path.read_bytes()):
        path.write_bytes(data)
        try:
            sizes = [len(member.read()) for member in list_tar(path)]
        except (UsageError, BadImage):
            continue
        assert sizes == [len(data) for data in FILES.values()]


@pytest.mark.filterwarnings("ignore:invalid escape")
@pytest.mark.parametrize("protocol", [2, 4, 5, "gzip"])
def test_patches(protocol):
    patch = {"bg_diff": np.ones((3, 4, 3), np.int8), "fg_off": (np.int64(1), 1), "fg_mask": np.ones((2, 2, 1), bool)}
    whole = gzip.compress(pickle.dumps(patch), mtime=0) if protocol == "gzip" else pickle.dumps(patch, protocol)
    original, refused = photo(), 0
    for data in damaged(whole, 5 * ROUNDS):
        try:
            assert {part.mode for part in apply_patch(data, original).values()} <= {"RGB", "RGBA"}
        except BadImage:
            refused += 1
    assert refused > ROUNDS


@pytest.mark.parametrize(("layout", "pattern"), [("webdataset", "*0.tar"), ("parquet", "*/*00-of*"), ("flat", "*.csv")])
def test_shards_and_labels(tmp_path, layout, pattern):
    if layout == "parquet":
        pytest.importorskip("pyarrow")
    samples = [Sample("train", f"n0000000{number % 2}", f"n0_{number}", b"bytes") for number in range(6)]
    folder = WRITERS[layout](samples, tmp_path / "download")
    (path,), outcomes = folder.glob(pattern), Counter()
    for data in damaged(path.read_bytes(), ROUNDS // 2):
        path.write_bytes(data)
        try:
            source = find_source(folder, path if layout == "flat" else None)
            for split in make_catalogue(source).splits:
                for image in split:
                    source.fetch(image.files["original"]).read()
            outcomes["read"] += 1
        except (UsageError, BadImage):
            outcomes["refused"] += 1
    assert outcomes["read"] and outcomes["refused"]
