"""Hugging Face's Parquet files: a column of images, each with its bytes and path, and a column of labels."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from ..._labels.files import imagenet_stem, is_image_name, stem_of
from ..._support.messages import first_few, first_line
from ...errors import UsageError, require
from ..image_files import MAX_FILE_BYTES, BadImage, ReadFailed, check_file_size, read_file
from .base import SourceRecord
from .files import MOST_INFLATION, File, location, stamp_of
from .numbered import checked_name
from .sharded import ShardedSource

_BYTES_TYPES = ("binary", "large_binary", "binary_view")
_BATCH_BYTES, _MOST_BATCH_ROWS = 8 << 20, 256
_FREE_ROWS = 100_000  # beyond this, a file may have at most one row per byte, or a tiny file could list billions


class ParquetCell(NamedTuple):
    path: str
    name: str
    group: int
    row: int  # in the group
    data: bytes | None = None  # `Parquet.fetch` fills it in, since a row cannot be read without those before it

    def read(self) -> bytes:
        if self.data is not None:
            check_file_size(len(self.data))
            return self.data
        if os.path.exists(self.named_file):
            return read_file(self.named_file)
        if is_image_name(self.name):
            raise ReadFailed("its row holds only a path, and no file is there, seen from the Parquet file's folder")
        raise BadImage("its row holds no bytes")

    def stamp(self) -> object:
        return stamp_of(self.path), stamp_of(self.named_file)

    @property
    def named_file(self) -> str:
        """`datasets` stores only the path of an image that is a file on the disk."""
        return os.path.join(os.path.dirname(self.path), self.name.replace("\0", ""))


class _Columns(NamedTuple):
    data: str  # "image.bytes", or a column of plain bytes
    path: str | None
    label: str | None
    class_names: list[str]


class Parquet(ShardedSource):
    layout = "Hugging Face's Parquet"
    labels_remedy = "Each row needs its class in a column named label."
    states_splits = True  # a row's path is where its photo once lay

    def __init__(self, root: Path, shards: list[Path]) -> None:
        super().__init__(root, shards)
        self._reader = require("pyarrow.parquet", "parquet")
        self._group: tuple[str, int] | None = None  # the row group that `fetch` is in
        self._next_row = 0
        self._cells: Iterator[Any] = iter(())

    def records(self, split: str) -> Iterator[SourceRecord]:
        for path in self._shards[split]:
            with self._opened(path) as file:
                columns = _find_columns(file.schema_arrow, path, self.is_unlabelled)
                if columns.class_names and self._stated_names not in ([], columns.class_names):
                    raise UsageError(f"{path} has other class names than the shards before it. Pack it apart.")
                self._stated_names = self._stated_names or columns.class_names
                rows, most_rows = 0, max(_FREE_ROWS, path.stat().st_size)
                for group in range(file.num_row_groups):
                    names, labels = (_values(file, group, each, path) for each in (columns.path, columns.label))
                    for number, (name, label) in enumerate(zip(names, labels, strict=True)):
                        if not isinstance(name, str | None):
                            raise UsageError(f"{path} has paths that are not text. Write it again with file names.")
                        name = checked_name(name, str(path)) if name else f"{path.stem}-{rows:07d}"
                        yield self._record(ParquetCell(str(path), name, group, number), label)
                        if (rows := rows + 1) > most_rows:
                            raise UsageError(
                                f"{path} has more rows than bytes, so it holds no images. Download it again."
                            )

    def _record(self, cell: ParquetCell, label: object) -> SourceRecord:
        stem, wordnet_id = imagenet_stem(stem_of(cell.name.replace("\\", "/").rpartition("/")[2]))
        return SourceRecord(self._class_key(label, wordnet_id, location(cell)), stem, "original", cell)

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
            yield from _values(file, group, _find_columns(file.schema_arrow, path, self.is_unlabelled).data, path)

    @contextmanager
    def _opened(self, path: Path) -> Iterator[Any]:
        try:
            # Read through a small buffer, since one row group may be the whole file.
            with path.open("rb") as stream:
                yield self._reader.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        except (UsageError, MemoryError):
            raise
        except Exception as error:  # pyarrow raises many exception types for damaged data
            raise UsageError(
                f"cannot read {path} as Parquet ({first_line(error)}). Download or copy it again."
            ) from error


def _values(file: Any, group: int, column: str | None, path: Path) -> Iterator[Any]:
    """Yields the values of a column, or of a struct's field, in a row group. With no column, yields None per row."""
    stored = file.metadata.row_group(group)
    if column is None:
        yield from repeat(None, stored.num_rows)
        return
    chunk = next(each for each in map(stored.column, range(stored.num_columns)) if each.path_in_schema == column)
    if chunk.total_uncompressed_size > MAX_FILE_BYTES + MOST_INFLATION * chunk.total_compressed_size:
        raise UsageError(
            f"{path} has a row group that unpacks to over {MOST_INFLATION} times its size. Write it again with smaller "
            "row groups."
        )
    # Each row may repeat one value that is as large as the whole chunk.
    batch_rows = min(_BATCH_BYTES // (chunk.total_uncompressed_size + 1) + 1, _MOST_BATCH_ROWS)
    for batch in file.iter_batches(batch_rows, [group], [column], use_threads=False):
        is_field = batch.schema.names != [column]
        yield from (batch.column(0).flatten()[0] if is_field else batch.column(0)).to_pylist()


def _find_columns(schema: Any, path: Path, is_unlabelled: bool) -> _Columns:
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    names = {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and "names" in kind}
    fields = {  # for each struct column, the types of its fields
        column.name: {field.name: str(field.type) for field in column.type}
        for column in schema
        if str(column.type).startswith("struct<")
    }
    # img2dataset has plain bytes, in a column such as "jpg".
    images = [name for name, types in fields.items() if types.get("bytes") in (*_BYTES_TYPES, "null")] or [
        column.name
        for column in schema
        if str(column.type) in _BYTES_TYPES and (column.name == "image" or is_image_name(f"_.{column.name}"))
    ]
    labels = [name for name in schema.names if name.lower() in ("label", "labels")] or list(names)
    if is_unlabelled:
        labels = []
    chosen = ["image"] if "image" in images else images
    if len(chosen) != 1 or len(labels) > 1:
        label_too = "" if is_unlabelled else ", and one must be named label"
        raise UsageError(
            f"{path} has the columns {first_few(schema.names, most=12)}. One must be named image and hold bytes and a "
            f"path{label_too}. If the file only describes images that lie beside it, move it away."
        )
    image, label = chosen[0], labels[0] if labels else None
    if label and schema.field(label).type.num_fields:
        raise UsageError(f"{path} has several values in each row's {label}. Write it again with one class for each.")
    return _Columns(
        f"{image}.bytes" if image in fields else image,
        f"{image}.path" if "path" in fields.get(image, ()) else None,
        label,
        [checked_name(str(name), str(path)) for name in names.get(label, [])],
    )
