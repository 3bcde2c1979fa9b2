"""The cache's locks. They call flock, since `filelock` has no lock that many readers can hold through a job."""

import ctypes
import fcntl
import mmap
import os
import re
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Literal

# This file marks a folder as the cache's, and holds its URL. Whoever uses the folder holds a shared lock on it.
ORIGIN_NAME = ".staged-from"

_libc = ctypes.CDLL(None)
_libc.mmap.restype, _libc.munmap.argtypes = ctypes.c_ssize_t, (ctypes.c_ssize_t, ctypes.c_size_t)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long


def lock_alone(path: Path) -> BinaryIO:
    """Locks a file until the result is closed. Raises BlockingIOError if it is held, or OSError if it has no locks."""
    return _locked(path, "r+b", fcntl.LOCK_EX | fcntl.LOCK_NB)  # NFS wants a file that is open for writing


def has_node_locks(path: Path) -> bool:
    """Whether the path is on NFS or Lustre that is mounted with locks that other nodes do not see."""
    device = path.stat().st_dev
    mount = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .*\b(localflock|local_lock=flock|local_lock=all)\b"
    return bool(re.search(mount, Path("/proc/self/mountinfo").read_text(errors="replace"), re.MULTILINE))


class Lease:
    """Keeps a pack of the cache from being cleared while this object lives. It does nothing to any other folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.found_no_pack = folder, False
        try:
            file = _locked(folder / ORIGIN_NAME, "rb", fcntl.LOCK_SH)
        except OSError as error:  # where nothing can be locked, nothing is cleared
            self.found_no_pack = isinstance(error, FileNotFoundError)
            return
        # A mapping keeps the lock with no descriptor, so many packs cost no open files. Python's mmap keeps one.
        if (address := _libc.mmap(None, 1, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)) == -1:
            weakref.finalize(self, file.close).atexit = False
        else:
            weakref.finalize(self, _libc.munmap, address, 1).atexit = False
            file.close()

    def __reduce__(self) -> tuple[type["Lease"], tuple[Path]]:
        return Lease, (self._folder,)


def _locked(path: Path, mode: Literal["rb", "r+b"], operation: int) -> BinaryIO:
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(path.open(mode))
            fcntl.flock(file, operation)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # or the last holder has deleted the file
                stack.pop_all()
                return file
