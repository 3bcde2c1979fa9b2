"""Checks every byte of a pack, and traces damage to the images that it touches."""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from .._support.checks import flag
from .._support.environment.resources import usable_cores
from .._support.progress import progress_bar
from ..errors import PackError
from ..pack.format import PARTS, shard_name
from ..pack.manifest import REMEDY, ShardRecord
from ..pack.reader import Pack, Split, as_pack
from ..pack.storage import Storage
from .conversion.jpeg import plain_jpeg
from .output.tar import tar_record


class Problem(NamedTuple):
    split: str
    image: str | None  # the image's key, if the damage lies in one image's bytes
    message: str


def verify_pack(
    path: Pack | str | os.PathLike[str],
    *,
    progress: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> list[Problem]:
    """Lists the problems of a pack, or of a URL's cached copy. Raises PackError if the manifest cannot be used."""
    progress = flag("progress", progress, False)
    pack = as_pack(path, cache_dir, storage_options)
    pack.stage(*pack.splits, in_job=False)
    records = pack.manifest.splits
    total = sum(shard.size for record in records.values() for shard in record.shards)
    problems = []
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar("verifying", progress, total=total, unit="B", unit_scale=True))
        threads = ThreadPoolExecutor(min(8, usable_cores()))
        stack.callback(threads.shutdown, cancel_futures=True)
        for name, record in records.items():
            try:
                split = Split(pack, name)
            except PackError as error:
                split = None
                problems.append(Problem(name, None, _cause(error)))
            names = [shard_name(name, number) for number in range(len(record.shards))]
            faults = threads.map(partial(_shard_fault, Storage(pack.path)), names, record.shards)
            for number, shard, fault in zip(count(), record.shards, faults):
                if fault:
                    problems.append(Problem(name, None, fault))
                    if split and (pack.path / names[number]).is_file():
                        problems += _damaged_images(split, number, Storage(pack.path), names[number])
                bar.update(shard.size)
    return problems


def _cause(error: PackError) -> str:
    return str(error).removesuffix(f". {REMEDY}")


def _shard_fault(storage: Storage, name: str, shard: ShardRecord) -> str | None:
    try:
        storage.check_size(name, shard.size)
        checksum = storage.sha256(name)
    except PackError as error:
        return _cause(error)
    return None if checksum == shard.sha256 else f"{storage.folder / name} is damaged: its checksum does not match"


def _damaged_images(split: Split, shard: int, storage: Storage, name: str) -> Iterator[Problem]:
    here = [(split.index[part]["shard"] == shard) & (split.index[part]["size"] > 0) for part in PARTS]
    for row in np.flatnonzero(np.any(here, axis=0)).tolist():
        if fault := _image_fault(split, row, storage, name):
            yield Problem(split.name, split.keys[row], fault)


def _image_fault(split: Split, row: int, storage: Storage, name: str) -> str | None:
    entry, key = split.index[row], split.keys[row]
    parts = [part for part in PARTS if entry[part]["size"]]
    try:
        contents = {part: split.read(row, part) for part in parts + ["mask"] * ("foreground" in parts)}
        for part in parts if split.format > 1 else ():
            if plain := plain_jpeg(contents[part]):
                contents[f"{part}_seek_table"] = plain.seek_table
        # The images are intact. Tar headers and padding have no checksum in the index, so rebuild and compare them.
        record, starts = tar_record(key, int(entry["label"]), contents)
        stored, version = storage.gather(name, [int(entry[parts[0]]["offset"]) - starts[parts[0]]], len(record))
    except PackError as error:
        return _cause(error)
    is_sound = version is not None and stored.tobytes() == record
    return None if is_sound else f"the tar headers of {key} are damaged in {storage.folder / name}"
