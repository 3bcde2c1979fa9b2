"""Tars and Parquet files with odd values, or that ask for much memory or time."""

import gzip
import tarfile

import pytest

from dali_foraug._packing.output import split_writer
from dali_foraug._packing.sources.parquet import Parquet
from dali_foraug.benchmarks.support.downloads import tar_bytes
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack
from tests.capped import assert_outcomes
from tests.pack.shards import PHOTOS, SAMPLE, labelled, parquet, photos_of, write

SETUP = """
import os
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # Arrow's own pool reserves a gigabyte of addresses
import pyarrow.parquet
from dali_foraug._packing.catalogue.catalogue import make_catalogue
from dali_foraug._packing.sources.detect import find_source

def bytes_in(path):
    source = find_source(path)
    (split,) = make_catalogue(source).splits
    return f"{sum(len(source.fetch(image.files['original']).read()) for image in split)} bytes"
"""


def header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def in_json(text):
    return {"x.tar": {"a.jpg": PHOTOS[0], "a.json": text}}


ODD = {
    "as JSON": lambda: in_json(b'{"id": ' + b"1" * 5000 + b"}"),
    r"ud83d.jpg', which is not valid Unicode": lambda: in_json(rb'{"label": 0, "filename": "\ud83d.jpg"}'),
    r"ud83d', which is not valid Unicode": lambda: in_json(rb'{"label": "\ud83d"}'),
    "limit of 4,096 bytes": lambda: {"x.tar": labelled(a="x" * 5000)},
    "limit of 16 MiB": lambda: {"x.tgz": {"a.jpg": PHOTOS[0], "a.json": bytes(17 << 20)}},
    # A large JSON file that labels nothing is not read.
    f"{len(PHOTOS[0])} bytes": lambda: {"x.tgz": SAMPLE | {"a.boxes.json": bytes(17 << 20), "b.json": bytes(17 << 20)}},
    "over 100 times its size. Run gunzip": lambda: {"x.tgz": header("a.jpg", 1 << 40)},
    "header is past the limit": lambda: {"x.tgz": header("x", 1 << 30, tarfile.GNUTYPE_LONGNAME)},
    "a header is damaged": lambda: {"x.tar": header("x", 200_000, tarfile.XHDTYPE) + b"1" * 300_000},
    # It would take the next class's photos for its own.
    "n00000001.tar is not a whole tar": lambda: {
        "fall11_whole.tar": {"n00000001.tar": header("1.JPEG", 512), "n00000002.tar": tar_bytes(SAMPLE.items())}
    },
    "must be named image": lambda: {"x.parquet": parquet({"image": [{"bytes": 5, "path": "a.jpg"}], "label": [0]})},
    "paths that are not text": lambda: {"x.parquet": parquet({"image": [{"bytes": b"x", "path": 5}], "label": [0]})},
    "several values in each row's label": lambda: {"x.parquet": parquet({"image": [b"x"], "label": [[0, 1]]})},
    "more rows than bytes": lambda: {"x.parquet": parquet({"image": [b"x"] * 100_001})},
}


def test_odd_or_oversized_metadata(tmp_path):
    expected = {write(tmp_path / str(number), files()): phrase for number, (phrase, files) in enumerate(ODD.items())}
    assert_outcomes(SETUP, "bytes_in(path)", expected)


@pytest.mark.slow
def test_a_row_group_unpacks_only_so_far(tmp_path):
    pa = pytest.importorskip("pyarrow")
    row, rows = pa.array([bytes(8 << 20)]), 70
    columns = {"image": pa.chunked_array([row] * rows), "label": [0] * rows}
    plain = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    files = {
        "one-group.parquet": parquet(columns, **plain),
        "small-groups.parquet": parquet(columns, row_group_size=1, **plain),
        "repeated.parquet": parquet(columns, dictionary_pagesize_limit=1 << 30),  # which stores the row once
    }
    expected = dict.fromkeys((write(tmp_path, files) / name for name in files), f"{rows * (8 << 20)} bytes")
    assert_outcomes(SETUP, "bytes_in(path)", expected | {tmp_path / "one-group.parquet": "smaller row groups"})


def test_a_gzipped_shard_with_a_wrong_checksum_is_refused(root):
    data = bytearray((write(root, {"x.tgz": SAMPLE}) / "x.tgz").read_bytes())
    data[-6] ^= 1
    (root / "x.tgz").write_bytes(data)
    with pytest.raises(UsageError, match="CRC check failed"):
        photos_of(root)


def test_gzip_never_starts_again_within_a_pass(root, monkeypatch):
    rewinds, rewind = [], gzip._GzipReader._rewind
    monkeypatch.setattr(gzip._GzipReader, "_rewind", lambda self: rewinds.append(rewind(self)))
    inner = tar_bytes((f"{n}.JPEG", bytes([n]) * 200_000) for n in range(2))
    write(root, {"fall11_whole.tar.gz": {f"n0000000{n}.tar": inner if n % 2 else tar_bytes([]) for n in range(6)}})
    assert len(photos_of(root)) == 6 and not rewinds


def test_large_rows_are_not_read_far_ahead(root, tmp_path, monkeypatch):
    write(root, {"x.parquet": parquet({"image": [PHOTOS[0]] * 20, "label": [0] * 20})})
    ahead, done, fetch, convert = [], [], Parquet.fetch, split_writer.Workers.call
    monkeypatch.setattr(split_writer, "_READ_AHEAD_BYTES", 2 * len(PHOTOS[0]))
    monkeypatch.setattr(Parquet, "fetch", lambda *given: ahead.append(len(ahead) + 1 - len(done)) or fetch(*given))
    monkeypatch.setattr(split_writer.Workers, "call", lambda *given: (convert(*given), done.append(1))[0])
    assert write_pack(root, tmp_path / "pack", workers=1).split("train").num_images == 20
    assert max(ahead) <= 2
