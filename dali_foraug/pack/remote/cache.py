"""The local copy of a remote pack, in a folder of the cache that is named for its manifest's checksum."""

import logging
import os
import shlex
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from ..._support.files import atomic_write
from ..._support.urls import is_url
from ...errors import PackError, UsageError
from ..format import MANIFEST_NAME, index_name, keys_name, shard_name
from ..locks import ORIGIN_NAME, Lease
from ..manifest import FileRecord, Manifest, ShardRecord, decode_manifest
from .faults import TransientFault
from .group import make_file, make_folder, share
from .store import Store
from .transfers import bytes_to_come, download_all, in_background, missing, retry_download

log = logging.getLogger("dali_foraug")

MAX_MANIFEST_BYTES = 256 << 20


class CachedPack:
    """Reads the manifest at a URL, and downloads that pack's splits into `folder` on demand. Any thread may call it.

    Local paths are built only from the manifest's checksum and split names, which `decode_manifest` has validated.
    """

    def __init__(
        self, url: str, cache_dir: str | os.PathLike[str] | None, storage_options: Mapping[str, Any] | None
    ) -> None:
        self._store, self._cache_dir = Store(url, storage_options), cache_folder(cache_dir)
        self.url, self._has_options = self._store.url, bool(storage_options) or self._store.url != url.rstrip("/")
        with self._writing():
            data = self._current_manifest()
            self.manifest, self.checksum = _decoded(data, self.url)
            self.folder = self._cache_dir / self.checksum
            self.lease = self._leased_folder()
            _write_if_different(self.folder / MANIFEST_NAME, data)

    def stage(self, splits: Iterable[str], *, shards: bool = True, in_job: bool = False) -> None:
        """Downloads the uncached files of these splits. With `in_job`, warns that the download delays the job."""
        with self._writing():
            if not (records := missing(self.folder, file_records(self.manifest, splits, shards))):
                return
            # Free space is measured first, so that other ranks' writes in between cannot cause a false shortage.
            free, needed = shutil.disk_usage(self.folder).free, bytes_to_come(self.folder, records)
            if needed > free:
                raise PackError(
                    f"{self.url} needs {amount(needed)} more in {self._cache_dir}, whose disk has {amount(free)} "
                    "free. Make room, as with `dali-foraug cache --clear`, or give another cache_dir."
                )
            if in_job:
                log.warning(
                    "Downloading %s of %s. Ranks that wait for this one may pass the process group's timeout. To "
                    "download before the job, run this on each node%s: dali-foraug stage %s --cache-dir %s",
                    amount(needed),
                    self.url,
                    ", with the same credentials and --storage-options" if self._has_options else "",
                    shlex.quote(self.url),
                    shlex.quote(str(self._cache_dir)),
                )
            # One progress bar covers the downloads of all ranks on a node.
            download_all(self._store, self.folder, records, show_progress=os.environ.get("LOCAL_RANK", "0") == "0")

    def _leased_folder(self) -> Lease:
        origin = self.folder / ORIGIN_NAME
        while True:
            make_folder(self.folder)
            try:
                make_file(origin)
                if not origin.stat().st_size:
                    origin.write_bytes(os.fsencode(self.url))
            except OSError:  # a complete cache may be read-only, and any other fails at its next write
                return Lease(self.folder)
            if not (lease := Lease(self.folder)).found_no_pack:  # or it was being cleared
                return lease

    def _current_manifest(self) -> bytes:
        """Always asks the storage. The cache cannot know whether the pack that it holds is still the URL's."""
        outcomes: SimpleQueue[bytes | Exception] = SimpleQueue()
        stop = threading.Event()
        in_background(partial(retry_download, self._download_manifest, f"{self.url}/{MANIFEST_NAME}", stop), outcomes)
        try:
            outcome = outcomes.get()
        finally:
            stop.set()
        if isinstance(outcome, TransientFault):
            raise PackError(f"{outcome} To work offline, give the folder that `dali-foraug stage` printed.")
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _download_manifest(self) -> bytes:
        def on_progress(received: int) -> None:
            if received > MAX_MANIFEST_BYTES:
                raise PackError(
                    f"{self.url}/{MANIFEST_NAME} is past the limit of {MAX_MANIFEST_BYTES >> 20} MiB. Check the URL."
                )

        for _ in range(2):  # retry once, in case the manifest was corrupted in transit
            with TemporaryDirectory() as folder:
                self._store.download(MANIFEST_NAME, Path(folder, MANIFEST_NAME), on_progress)
                data = Path(folder, MANIFEST_NAME).read_bytes()
            with suppress(PackError):
                _decoded(data, self.url)
                break
        return data

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise PackError(
                f"cannot stage {self.url} in {self._cache_dir}: {error.strerror}. Check its room and its permissions, "
                "or give another cache_dir. Finished files are kept for the next run."
            ) from error


def cache_folder(given: object) -> Path:
    if given is None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "dali-foraug")
        given = os.environ.get("FORAUG_CACHE_DIR") or usual
    if not isinstance(given, str | os.PathLike) or not str(given) or "\0" in str(given) or is_url(given):
        raise UsageError("cache_dir is not valid: give the path of a folder on a local disk.")
    try:
        return Path(given).expanduser().absolute()
    except RuntimeError:  # as for a container's user, who may have no home
        raise UsageError(f"there is no home folder for {given}. Give cache_dir as a whole path.") from None


def _decoded(data: bytes, url: str) -> tuple[Manifest, str]:
    if b"dali-foraug pack" not in data:
        raise PackError(f"{url}/{MANIFEST_NAME} is not a pack's manifest. Check the URL, and whether it needs a login.")
    try:
        return decode_manifest(data, Path(url))
    except PackError as error:
        raise PackError(str(error).replace(str(Path(url)), url)) from None


def file_records(manifest: Manifest, splits: Iterable[str], shards: bool) -> dict[str, FileRecord | ShardRecord]:
    records: dict[str, FileRecord | ShardRecord] = {}
    for name in splits:
        split = manifest.splits[name]
        records |= {index_name(name): split.index, keys_name(name): split.keys}
        if shards:
            records |= {shard_name(name, number): shard for number, shard in enumerate(split.shards)}
    return records


def _write_if_different(path: Path, data: bytes) -> None:
    """Skips an unneeded write, so that a complete cache can be read-only."""
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:
            return
    with atomic_write(path) as scratch:
        scratch.write_bytes(data)
        share(scratch)


def amount(size: int) -> str:
    return tqdm.format_sizeof(size, "B")
