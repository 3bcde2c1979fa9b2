"""Downloads files into a folder, sharing the work with other processes that need the same files.

Each download has a scratch file of its own, which is renamed into place only once verified. So a file with the right
name and size is complete, with or without locks. Locks only keep processes from downloading the same file, and the
kernel releases those of a process that dies.
"""

import logging
import threading
import time
import uuid
import zlib
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TypeVar

from ..._support.files import atomic_write
from ..._support.progress import progress_bar
from ...errors import PackError
from ..locks import lock_alone
from ..manifest import FileRecord, ShardRecord
from ..stalls import put_outcome, start
from .faults import TransientFault
from .group import make_file, make_folder, share
from .store import Store

log = logging.getLogger("dali_foraug")
T = TypeVar("T")
Records = Mapping[str, FileRecord | ShardRecord]  # by file name

TRANSFERS = 8  # concurrent downloads per process
RETRY_SECONDS = 60.0
_FEWEST_TRIES = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_POLL_SECONDS = 0.05
PARTIAL_FOLDER_NAME = "downloading"


class _Mismatch(TransientFault):
    """The downloaded file's size or checksum differs from the manifest's."""


def missing(folder: Path, records: Records) -> Records:
    return {name: record for name, record in records.items() if _size(folder / name) != record.size}


def bytes_to_come(folder: Path, records: Records) -> int:
    """Returns the bytes left to download, allowing for the partial downloads of all processes."""
    arrived: dict[str, int] = {}
    for path in _scratch_files(folder, "*"):
        arrived[path.stem] = max(arrived.get(path.stem, 0), _size(path) or 0)
    return sum(max(record.size - arrived.get(name, 0), 0) for name, record in missing(folder, records).items())


def retry_download(attempt: Callable[[], T], url: str, stop: threading.Event) -> T:
    """Calls `attempt` until it returns, `stop` is set, or its transient faults have lasted a minute."""
    first_fault, pause, mismatches = None, _FIRST_PAUSE, 0
    for tries in count(1):
        try:
            return attempt()
        except TransientFault as fault:
            cause = str(fault)
            mismatches += isinstance(fault, _Mismatch)
        if mismatches == _FEWEST_TRIES:
            raise PackError(
                f"{url} does not match the pack's manifest in {mismatches} downloads: {cause}. If the pack was being "
                "replaced, run again once that is done. If not, upload it again."
            )
        if first_fault is None and not stop.is_set():
            log.warning("Cannot download %s: %s. Retrying.", url, cause)
        first_fault = first_fault or time.monotonic()
        if (tries >= _FEWEST_TRIES and time.monotonic() - first_fault > RETRY_SECONDS) or stop.wait(pause):
            break
        pause = min(2 * pause, _LONGEST_PAUSE)
    raise TransientFault(
        f"cannot download {url}: {cause}. Check the address and the network, and run again: finished files are kept."
    )


def in_background(work: Callable[[], T], outcomes: SimpleQueue[T | Exception]) -> None:
    """Runs `work` on a daemon thread, so that a hung connection does not keep the process alive."""
    start(threading.Thread(target=put_outcome, args=(outcomes, work), name="foraug-download", daemon=True))


def download_all(store: Store, folder: Path, records: Records, show_progress: bool) -> None:
    """Returns once all the files are in the folder, whichever process downloaded them. Disk errors raise OSError."""
    make_folder(folder / PARTIAL_FOLDER_NAME)
    # No large file starts last. Processes that have no locks seldom meet, since each takes the rest in its own order.
    waiting = deque(sorted(records, key=lambda name: (-records[name].size.bit_length(), uuid.uuid4())))
    outcomes: SimpleQueue[Exception | None] = SimpleQueue()
    stop = threading.Event()

    def work() -> None:
        while not stop.is_set():
            try:
                name = waiting.popleft()
            except IndexError:
                return
            if not _download_unless_taken(store, folder / name, records[name], stop):
                waiting.append(name)
                stop.wait(_POLL_SECONDS / max(len(waiting), 1))

    total, working = sum(record.size for record in records.values()), min(TRANSFERS, len(records))
    try:
        for _ in range(working):
            in_background(work, outcomes)
        with progress_bar("staging", show_progress, total=total, unit="B", unit_scale=True) as bar:
            while working:
                with suppress(Empty):
                    if error := outcomes.get(timeout=0.5):
                        raise error
                    working -= 1
                if show_progress:
                    bar.update(total - bytes_to_come(folder, records) - bar.n)
    finally:
        stop.set()


def _download_unless_taken(store: Store, path: Path, record: FileRecord | ShardRecord, stop: threading.Event) -> bool:
    """Returns False if another process is downloading the file."""
    lock = path.parent / PARTIAL_FOLDER_NAME / f"{path.name}.lock"
    make_file(lock)
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_alone(lock))
        except BlockingIOError:
            return _size(path) == record.size
        except OSError:
            pass  # the file system has no locks
        try:
            if _size(path) != record.size:
                with atomic_write(path, lock.with_suffix(f".{uuid.uuid4().hex}")) as scratch:
                    attempt = partial(_download, store, path.name, scratch, record, stop)
                    retry_download(attempt, f"{store.url}/{path.name}", stop)
                    share(scratch)
        except (OSError, PackError):
            if _size(path) != record.size:  # or a process that our lock does not reach has won, and deleted our file
                raise
        for leftover in _scratch_files(path.parent, path.name):  # of processes that were killed
            leftover.unlink(missing_ok=True)
    return True


def _scratch_files(folder: Path, name: str) -> list[Path]:
    return list(folder.glob(f"{PARTIAL_FOLDER_NAME}/{name}.{'?' * 32}"))


def _download(store: Store, name: str, path: Path, record: FileRecord | ShardRecord, stop: threading.Event) -> None:
    def on_progress(received: int) -> None:
        if stop.is_set():
            raise PackError("the download was stopped")
        if received > record.size:
            raise _Mismatch(f"it is longer than {record.size:,} bytes")

    sha256 = store.download(name, path, on_progress)
    if (size := path.stat().st_size) != record.size:
        raise _Mismatch(f"it has {size:,} bytes for {record.size:,}")
    if not (sha256 == record.sha256 if isinstance(record, ShardRecord) else _crc32_of(path) == record.crc32):
        raise _Mismatch("its checksum differs")


def _crc32_of(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            crc = zlib.crc32(piece, crc)
    return crc


def _size(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return None
