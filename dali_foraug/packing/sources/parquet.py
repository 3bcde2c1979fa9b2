"""Hugging Face's Parquet files: a column of images, each with its bytes and path, and a column of labels."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import UsageError, require
from ...messages import first_few, first_line
from ...names.files import stem_of
from ..image_files import BadImage, check_file_size
from .base import Record
from .files import File, location, stamp_of
from .sharded import ShardedSource

_BATCH_ROWS = 16
_IMAGENET_STEM = re.compile(r"((?:n\d{8}|ILSVRC2012_val)_\d+)_(n\d{8})")  # the class is added to each name there


class ParquetCell(NamedTuple):
    path: str
    name: str
    group: int
    row: int  # in the group
    data: bytes | None = None  # `Parquet.fetch` fills it in, since a row cannot be read without those before it

    def read(self) -> bytes:
        if self.data is None:
            raise BadImage("its row holds no bytes")
        check_file_size(len(self.data))
        return self.data

    def stamp(self) -> object:
        return stamp_of(self.path)


class _Columns(NamedTuple):
    image: str
    label: str | None
    class_names: list[str]


class Parquet(ShardedSource):
    layout = "Hugging Face's Parquet"

    def __init__(self, root: Path, shards: list[Path]) -> None:
        super().__init__(root, shards)
        self._reader = require("pyarrow.parquet", "parquet")
        self._group: tuple[str, int] | None = None  # the row group that `fetch` is in
        self._next_row = 0
        self._cells: Iterator[Any] = iter(())

    def records(self, split: str) -> Iterator[Record]:
        for path in self._shards[split]:
            with self._opened(path) as file:
                columns = _find_columns(file.schema_arrow, path)
                if columns.class_names and self._stated_names not in ([], columns.class_names):
                    raise UsageError(f"{path} has other class names than the shards before it. Pack it apart.")
                self._stated_names = self._stated_names or columns.class_names
                wanted = [f"{columns.image}.path", *filter(None, [columns.label])]
                rows = 0
                for group in range(file.num_row_groups):
                    for number, row in enumerate(file.read_row_group(group, wanted, use_threads=False).to_pylist()):
                        name = (row.get(columns.image) or {}).get("path") or f"{path.stem}-{rows:07d}"
                        yield self._record(ParquetCell(str(path), name, group, number), row.get(columns.label))
                        rows += 1

    def _record(self, cell: ParquetCell, label: object) -> Record:
        stem, wordnet_id = stem_of(cell.name.replace("\\", "/").rpartition("/")[2]), None
        if match := _IMAGENET_STEM.fullmatch(stem):
            stem, wordnet_id = match.groups()
        return Record(self._class_key(label, wordnet_id, location(cell)), stem, "original", cell)

    def fetch(self, file: File) -> File:
        if not isinstance(file, ParquetCell):
            return file
        if self._group != (file.path, file.group) or self._next_row > file.row:
            self._group, self._next_row = (file.path, file.group), 0
            self._cells = self._read_group(Path(file.path), file.group)
        while self._next_row <= file.row:
            data, self._next_row = next(self._cells, None), self._next_row + 1
        return file._replace(data=data)

    def _read_group(self, path: Path, group: int) -> Iterator[bytes | None]:
        with self._opened(path) as file:
            column = _find_columns(file.schema_arrow, path).image
            for batch in file.iter_batches(_BATCH_ROWS, [group], [f"{column}.bytes"], use_threads=False):
                yield from (image and image["bytes"] for image in batch.column(0).to_pylist())

    @contextmanager
    def _opened(self, path: Path) -> Iterator[Any]:
        try:
            # Through a small buffer, since one row group may be the whole file.
            with path.open("rb") as stream:
                yield self._reader.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except UsageError:
            raise
        except Exception as error:  # pyarrow raises all kinds on damaged data
            raise UsageError(
                f"cannot read {path} as Parquet ({first_line(error)}). Download or copy it again."
            ) from error


def _find_columns(schema: Any, path: Path) -> _Columns:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    names = {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
    images = [
        column.name for column in schema if str(column.type).startswith("struct<") and "bytes" in str(column.type)
    ]
    labels = [name for name in schema.names if name.lower() in ("label", "labels")] or list(names)
    images = ["image"] if "image" in images else images
    if len(images) != 1 or len(labels) > 1:
        raise UsageError(
            f"{path} has the columns {first_few(schema.names, most=12)}. One must be named image and hold bytes and a "
            "path, and one must be named label."
        )
    label = labels[0] if labels else None
    return _Columns(images[0], label, [str(name) for name in names.get(label, [])])
