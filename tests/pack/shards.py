"""Small tars and Parquet files, and what `pack` finds in them."""

import gzip
import json

import pytest

from dali_foraug._packing.catalogue.catalogue import make_catalogue
from dali_foraug._packing.sources.detect import find_source
from dali_foraug.benchmarks.support.downloads import tar_bytes
from tests.pack.pictures import encode, photo

PHOTOS = [encode(photo(number)) for number in range(4)]
SAMPLE = {"a.jpg": PHOTOS[0], "a.cls": b"0"}


def labelled(**labels):
    return {
        name: data
        for key, label in labels.items()
        for name, data in ((f"{key}.jpg", PHOTOS[0]), (f"{key}.json", json.dumps({"label": label}).encode()))
    }


def write(root, files):
    """A dict stands for a tar's members."""
    for name, data in files.items():
        data = tar_bytes(data.items()) if isinstance(data, dict) else data
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    return root


def parquet(columns, **options):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table(columns), buffer := pa.BufferOutputStream(), **options)
    return buffer.getvalue().to_pybytes()


def photos_of(source, labels=None, partial=False):
    """The bytes that packing would convert, by split, class and stem."""
    found = find_source(source, labels)
    return {
        f"{split.name}/{image.key}": found.fetch(image.files["original"]).read()
        for split in make_catalogue(found, partial=partial).splits
        for image in split
    }
