"""Opening a pack. Pack reads the manifest alone; Split checks and maps one index."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import PackError, UsageError
from .format import PARTS, ROW_BY_FORMAT, index_name, jpeg_sizes, keys_name, shard_name
from .index import check_keys, check_size, open_index
from .keys import Keys
from .manifest import REMEDY, read_manifest
from .ranges import DAMAGE, cause_of, read_part


class Pack:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.manifest, checksum = read_manifest(self.path)
        self.fingerprint = checksum[:16]
        self.format = self.manifest.format
        self.classes = self.manifest.classes
        self.max_side = self.manifest.max_side
        self.splits = list(self.manifest.splits)

    def split(self, name: str) -> "Split":
        split = Split(self, name)
        for path, shard in zip(split.shard_paths, self.manifest.splits[name].shards, strict=True):
            check_size(path, shard.size)
        return split

    def __repr__(self) -> str:
        return f"Pack({str(self.path)!r})"


class Split:
    """One split's rows. Get it from `Pack.split`, which also checks that the shards are there."""

    def __init__(self, pack: Pack, name: str) -> None:
        if name not in pack.splits:
            raise PackError(f"{pack.path} has no split {name!r}. Choose one of: {', '.join(pack.splits)}.")
        record = pack.manifest.splits[name]
        self.name, self.format = name, pack.format
        self.num_images = record.images
        self.counts = record.counts
        self.skipped = record.skipped
        # Of originals and backgrounds. Every foreground is re-encoded.
        self.num_reencoded = sum(record.counts[part]["reencoded"] for part in ("original", "background"))
        self.num_resized = sum(record.counts[part]["resized"] for part in ("original", "background"))
        self.shard_paths = [pack.path / shard_name(name, number) for number in range(len(record.shards))]
        self.index = open_index(pack.path / index_name(name), record, len(pack.classes), ROW_BY_FORMAT[pack.format])
        check_keys(pack.path / keys_name(name), record)
        self.keys: Sequence[str] = Keys(pack.path / keys_name(name), self.index["label"], pack.classes)

    def read(self, row: int, part: str) -> bytes:
        """The JPEG of a row's "original", "background" or "foreground", or the runs of its "mask"."""
        if part not in (*PARTS, "mask"):
            raise UsageError(f"there is no part {part!r}. Choose one of: {', '.join(PARTS)}, mask.")
        entry = self.index[row]
        place = entry["foreground" if part == "mask" else part]
        if not place["size"]:
            raise PackError(f"{self.keys[row]} has no {part} in the {self.name} split.")
        path = self.shard_paths[place["shard"]]
        data, status = read_part(path, place)
        if status in DAMAGE:
            raise PackError(f"the {part} of {self.keys[row]} is damaged in {path}. {REMEDY}")
        if status:
            raise PackError(
                f"cannot read the {part} of {self.keys[row]} from {path}: {cause_of(status)}. Check its disk."
            )
        if part == "mask":
            return data[-int(entry["mask_size"]) :]
        return data[: jpeg_sizes(entry, part)]
