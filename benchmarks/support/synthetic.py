"""Packs with a huge index and few bytes behind it, for measuring what grows with the number of images."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from dali_foraug.demo import demo_pack
from dali_foraug.pack import Pack
from dali_foraug.pack.format import MANIFEST_NAME, PARTS, index_name, keys_name, shard_name
from dali_foraug.pack.index import index_header, write_file
from dali_foraug.pack.keys import encode_keys
from dali_foraug.pack.manifest import Manifest, encode_manifest

_STEM_DIGITS = 15  # as long as a typical ImageNet stem
_CHUNK_ROWS = 1 << 16


@contextmanager
def pack_of_at_least(path: str | None, images: int, copies: int = 1) -> Iterator[Path]:
    """Yields the pack if it is large enough, or else a temporary pack that repeats it. None means the demo pack."""
    with nullcontext(Path(path)) if path else demo_pack() as small, TemporaryDirectory() as folder:
        large_enough = Pack(small).split("train").num_images >= images
        yield small if large_enough else inflate_pack(small, folder, images, copies).path


def inflate_pack(
    small_pack: Pack | str | os.PathLike[str],
    target: str | os.PathLike[str],
    rows: int,
    copies: int = 1,
    classes: int = 1000,
) -> Pack:
    """Writes a pack with one split, train: `rows` images, in order of class, that repeat the small pack's.

    The shards are stored `copies` times, and the rows use each copy in turn.
    """
    small = small_pack if isinstance(small_pack, Pack) else Pack(small_pack)
    split = small.split("train")
    images = np.array(split.index[: split.num_images])
    folder = Path(target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(split.shard_paths * copies):
        shutil.copyfile(path, folder / shard_name("train", number))
    copy_numbers, images = np.arange(copies).repeat(len(images)), np.tile(images, copies)
    for part in PARTS:
        images[part]["shard"] += (copy_numbers * len(split.shard_paths)).astype(np.uint32)
    uses = np.bincount(np.arange(rows % len(images)), minlength=len(images)) + rows // len(images)
    record = replace(
        small.manifest.splits["train"],
        rows=rows,
        images=rows,
        index=write_file(folder / index_name("train"), _index_pieces(images, rows, classes)),
        keys=write_file(folder / keys_name("train"), _keys_pieces(rows)),
        counts={
            part: {"stored": int(uses[images[part]["size"] > 0].sum()), "reencoded": 0, "resized": 0} for part in PARTS
        },
        skipped=[],
        shards=small.manifest.splits["train"].shards * copies,
    )
    names = [f"class{label:05d}" for label in range(classes)]
    (folder / MANIFEST_NAME).write_bytes(
        encode_manifest(Manifest(small.max_side, names, {"train": record}, small.format))
    )
    return Pack(folder)


def _row_numbers(rows: int) -> Iterator[NDArray[np.int64]]:
    return (np.arange(start, min(start + _CHUNK_ROWS, rows)) for start in range(0, rows, _CHUNK_ROWS))


def _index_pieces(images: NDArray[np.void], rows: int, classes: int) -> Iterator[bytes]:
    yield index_header(rows, images.dtype)
    for numbers in _row_numbers(rows):
        chunk = images.take(numbers % len(images))
        chunk["label"] = numbers * classes // rows
        yield chunk.tobytes()


def _keys_pieces(rows: int) -> Iterator[bytes | memoryview]:
    yield from encode_keys(np.broadcast_to(_STEM_DIGITS, rows), b"")
    for numbers in _row_numbers(rows):
        digits = np.full((len(numbers), _STEM_DIGITS), ord("0"), np.uint8)
        for place in range(len(str(rows))):
            digits[:, -1 - place] += (numbers // 10**place % 10).astype(np.uint8)
        yield digits.tobytes()
