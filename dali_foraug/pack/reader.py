"""Opening a pack. Pack reads the manifest alone; Split checks and reads one index."""

import os
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import PackError, UsageError
from .format import PARTS, ROW_BY_FORMAT, index_name, jpeg_sizes, keys_name, shard_name
from .index import Index
from .keys import Keys
from .manifest import REMEDY
from .ranges import DAMAGE, cause_of
from .retries import unreadable
from .storage import Storage


class Pack:
    """A pack's folder, known by its checked manifest. It keeps no file open and never writes. Any thread may use it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise UsageError(f"pack={path!r} is not valid: give the path of a pack's folder.")
        self.path = Path(path).expanduser().absolute()
        self.manifest, checksum = Storage(self.path).read_manifest()
        self.fingerprint = checksum[:16]
        self.format = self.manifest.format
        self.classes = self.manifest.classes
        self.max_side = self.manifest.max_side
        self.splits = list(self.manifest.splits)

    def split(self, name: str) -> "Split":
        def opened() -> Split:
            split = Split(self, name)
            for number, shard in enumerate(self.manifest.splits[name].shards):
                storage.check_size(shard_name(name, number), shard.size)
            return split

        storage = Storage(self.path)
        return storage.in_one_wait(opened)

    def storage(self, split: str) -> Storage:
        """A new way to the split's files, which keeps its own of them open."""
        shards = self.manifest.splits[split].shards
        return Storage(self.path, [shard_name(split, number) for number in range(len(shards))])

    def __repr__(self) -> str:
        return f"Pack({str(self.path)!r})"


class Split:
    """One split's rows. Get it from `Pack.split`, which also checks that the shards are there."""

    def __init__(self, pack: Pack, name: str) -> None:
        if not isinstance(name, str) or name not in pack.splits:
            raise PackError(f"{pack.path} has no split {name!r}. Choose one of: {', '.join(pack.splits)}.")
        record = pack.manifest.splits[name]
        self.name, self.format = name, pack.format
        self.num_images = record.images
        self.counts = record.counts
        self.skipped = record.skipped
        # Of originals and backgrounds. Every foreground is re-encoded.
        self.num_reencoded = sum(record.counts[part]["reencoded"] for part in ("original", "background"))
        self.num_resized = sum(record.counts[part]["resized"] for part in ("original", "background"))
        self._storage = storage = pack.storage(name)
        self.shard_paths, self.shard_sizes = storage.shard_paths, [shard.size for shard in record.shards]
        self._index = Index(storage, index_name(name), record, len(pack.classes), ROW_BY_FORMAT[pack.format])
        self.keys = Keys(storage, keys_name(name), record, self._index, pack.classes)

    @cached_property
    def index(self) -> NDArray[np.void]:
        """All rows, mapped, for a scan. If the file is cut short during one, the process ends with a SIGBUS."""
        return self._index.mapped()

    def rows(self, numbers: ArrayLike) -> NDArray[np.void]:
        """Some rows of the index. They are read, so a fault is a PackError: use this while training."""
        return self._index.take(numbers)

    def read(self, row: int, part: str) -> bytes:
        """The JPEG of a row's "original", "background" or "foreground", or the runs of its "mask"."""
        if part not in (*PARTS, "mask"):
            raise UsageError(f"there is no part {part!r}. Choose one of: {', '.join(PARTS)}, mask.")
        (entry,) = self.rows([range(len(self.keys))[row]])
        place = entry["foreground" if part == "mask" else part]
        if not place["size"]:
            raise PackError(f"{self.keys[row]} has no {part} in the {self.name} split.")
        path = self.shard_paths[place["shard"]]
        data, status = self._storage.read_part(place)
        if status in DAMAGE:
            raise PackError(f"the {part} of {self.keys[row]} is damaged in {path}. {REMEDY}")
        if status:
            raise unreadable(f"the {part} of {self.keys[row]} from {path}", OSError(status, cause_of(status)))
        if part == "mask":
            return data[-int(entry["mask_size"]) :]
        return data[: jpeg_sizes(entry, part)]
