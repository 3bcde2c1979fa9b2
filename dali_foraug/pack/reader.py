"""Opening a pack. Pack reads the manifest alone; Split checks and reads one index."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._support.urls import holds_url, is_url, without_secrets
from ..errors import PackError, UsageError
from .format import PARTS, ROW_BY_FORMAT, index_name, jpeg_sizes, keys_name, shard_name
from .index import Index
from .keys import Keys
from .locks import Lease
from .manifest import REMEDY
from .ranges import DAMAGE, cause_of
from .retries import unreadable
from .stalls import watched
from .storage import Storage

if TYPE_CHECKING:
    from .remote.cache import CachedPack


class Pack:
    """A pack's folder, described by its verified manifest. It keeps no file open. Any thread may use it.

    Given a URL, it downloads each split that is opened into `cache_dir`, and `path` is the folder of that copy. `url`
    is then the URL without its secrets, and `storage_options` go to fsspec. A local pack is only read.
    A pack in the cache is not cleared while a Pack or Split of it lives, also if it was opened by its folder.
    """

    url: str | None = None
    _cached: "CachedPack | None" = None

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise UsageError(f"pack={without_secrets(repr(path))} is not valid: give the path of a pack's folder.")
        if is_url(path):
            from .remote.cache import CachedPack  # imported here, to keep opening a local pack fast

            self._cached = cached = CachedPack(str(path), cache_dir, storage_options)
            self.url, self.path, self.manifest, checksum = cached.url, cached.folder, cached.manifest, cached.checksum
            self._lease = cached.lease
        else:
            self.path = _local_folder(path)
            reason = f"{self.path} is a local folder. Leave it out, or give file://{self.path} to have it copied"
            _refuse_url_options(cache_dir, storage_options, reason)
            self._lease = watched(lambda: Lease(self.path), self.path)
            self.manifest, checksum = Storage(self.path).read_manifest()
        self.fingerprint = checksum[:16]
        self.format = self.manifest.format
        self.classes = self.manifest.classes
        self.max_side = self.manifest.max_side
        self.splits = list(self.manifest.splits)

    def stage(self, *splits: str, in_job: bool = True) -> None:
        """For a pack at a URL, downloads the files of these splits that are not yet cached. `split` does so too.

        With `in_job`, a download logs a warning that explains how to stage the pack before the job starts.
        """
        for name in splits:
            _check_split(self, name)
        if self._cached:
            self._cached.stage(splits, in_job=in_job)

    def split(self, name: str) -> "Split":
        def opened() -> Split:
            split = Split(self, name)
            for number, shard in enumerate(self.manifest.splits[name].shards):
                storage.check_size(shard_name(name, number), shard.size)
            return split

        self.stage(name)
        storage = Storage(self.path)
        return storage.on_reading_thread(opened)

    def storage(self, split: str) -> Storage:
        """Returns a new Storage for the split, with its own set of open files."""
        shards = self.manifest.splits[split].shards
        return Storage(self.path, [shard_name(split, number) for number in range(len(shards))])

    @property
    def location(self) -> str:
        """The pack's URL without credentials, or the folder of a local pack."""
        return self.url or str(self.path)

    def __repr__(self) -> str:
        return f"Pack({self.location!r})"


def as_pack(
    pack: Pack | str | os.PathLike[str],
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Pack:
    """Opens a path or URL. An open Pack is returned unchanged, since its URL may hold a different pack by now."""
    if not isinstance(pack, Pack):
        return Pack(pack, cache_dir=cache_dir, storage_options=storage_options)
    _refuse_url_options(cache_dir, storage_options, f"{pack!r} is open already. Give it to Pack")
    return pack


def _local_folder(path: str | os.PathLike[str]) -> Path:
    text = os.fspath(path)
    if holds_url(text):
        raise UsageError(
            f"{without_secrets(text)!r} is a URL that has text before it or has lost a slash, as in a pathlib.Path. "
            "Give the URL as a string, or give the folder that `dali-foraug stage URL` prints."
        )
    return Path(path).expanduser().absolute()


def _refuse_url_options(cache_dir: object, storage_options: object, reason: str) -> None:
    for name, value in {"cache_dir": cache_dir, "storage_options": storage_options}.items():
        if value is not None:
            raise UsageError(f"{name} is for a URL, and {reason}.")


def _check_split(pack: Pack, name: object) -> None:
    if not isinstance(name, str) or name not in pack.splits:
        raise PackError(f"{pack.location} has no split {name!r}. Choose one of: {', '.join(pack.splits)}.")


class Split:
    """One split's rows. Get it from `Pack.split`, which also checks that the shards are there."""

    def __init__(self, pack: Pack, name: str) -> None:
        _check_split(pack, name)
        if pack._cached:
            pack._cached.stage([name], shards=False)
        record = pack.manifest.splits[name]
        self.name, self.format, self._lease = name, pack.format, pack._lease
        self.num_images = record.images
        self.counts = record.counts
        self.skipped = record.skipped
        # These count only originals and backgrounds, since every foreground is re-encoded.
        self.num_reencoded = sum(record.counts[part]["reencoded"] for part in ("original", "background"))
        self.num_resized = sum(record.counts[part]["resized"] for part in ("original", "background"))
        self._storage = storage = pack.storage(name)
        self.shard_paths, self.shard_sizes = storage.shard_paths, [shard.size for shard in record.shards]
        self._index = Index(storage, index_name(name), record, len(pack.classes), ROW_BY_FORMAT[pack.format])
        self.keys = Keys(storage, keys_name(name), record, self._index, pack.classes)

    @cached_property
    def index(self) -> NDArray[np.void]:
        """All rows, memory-mapped for scanning. If the file is truncated during a scan, the process gets a SIGBUS."""
        return self._index.mapped()

    def rows(self, numbers: ArrayLike) -> NDArray[np.void]:
        """Reads these rows of the index. Use this while training: an I/O error is a PackError, and not a SIGBUS."""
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
