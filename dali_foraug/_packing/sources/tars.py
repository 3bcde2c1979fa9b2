"""Lists and reads the members of a tar, plain or gzipped, and of the tars inside it."""

import gzip
import os
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from ..._labels.files import is_hidden
from ..._support.messages import first_line
from ...errors import UsageError
from ...pack.format import TAR_BLOCK
from ..image_files import MAX_FILE_BYTES, check_file_size
from .files import MOST_INFLATION, File, read_range, stamp_of

GZIPPED = (".tar.gz", ".tgz")
_MOST_HEADER_BYTES = 1 << 18
_FREE_INFLATION_BYTES = 64 << 20
_LONG_NUMBER = re.compile(rb"(?<!\d)\d{300}")


class TarMember(NamedTuple):
    path: str
    name: str
    offset: int  # in a gzipped tar, the offset in the decompressed stream
    size: int
    data: bytes | None = None  # a `GzipReader` fills it in, since gzip can only be read from its start

    def read(self) -> bytes:
        check_file_size(self.size)
        return read_range(self.path, self.offset, self.size) if self.data is None else self.data

    def stamp(self) -> object:
        return stamp_of(self.path)


class GzipReader:
    """Reads members of gzipped tars. If members are fetched in archive order, each tar is decompressed only once."""

    def __init__(self) -> None:
        self._path: str | None = None
        self._files: Iterator[IO[bytes]] = iter(())

    def fetch(self, file: File) -> File:
        """Returns a member of a gzipped tar with its data filled in, and any other file unchanged."""
        if not isinstance(file, TarMember) or not file.path.endswith(GZIPPED):
            return file
        if file.size > MAX_FILE_BYTES:
            return file._replace(data=b"")  # `read` will reject the member for its size
        if file.path != self._path:
            self._path, self._files = file.path, _held_open(file.path)
        with _explained(file.path):
            stream = next(self._files)
            stream.seek(file.offset)
            return file._replace(data=stream.read(file.size))


def list_tar(tar: Path, *, nested: bool = False, read: tuple[str, ...] = (), most: int = 0) -> Iterator[TarMember]:
    """Yields the tar's file members, in one pass.

    With `nested`, an inner tar's members are listed too, with its name as their folder. Members whose names end with
    a suffix in `read` come with their data, if they have at most `most` bytes.
    """
    path = str(tar)
    with _explained(path), _opened(path) as file:
        size = os.path.getsize(path)
        end = _FREE_INFLATION_BYTES + MOST_INFLATION * size if path.endswith(GZIPPED) else size
        for member in _members(_Span(file, end, path), path, ""):
            name = member.name.rpartition("/")[2]
            if nested and name.endswith(".tar") and not is_hidden(name):
                with _explained(f"{path}/{member.name}"):
                    yield from _members(_Span(file, member.offset + member.size), path, f"{member.name}/")
            elif name.lower().endswith(read) and not is_hidden(name) and member.size <= most:
                yield member._replace(data=file.read(member.size))
            else:
                yield member


class _Span:
    """Limits tarfile to the file's bytes up to `end`, since tarfile trusts any size that a header states."""

    def __init__(self, file: IO[bytes], end: int, path: str = "") -> None:
        self._file, self._end, self._path = file, end, path
        self.tell = file.tell
        self.last_read = b""

    def check(self, position: int) -> None:
        if position <= self._end:
            return
        if self._path.endswith(GZIPPED):
            raise UsageError(f"{self._path} unpacks to over {MOST_INFLATION} times its size. Run gunzip on it first.")
        raise tarfile.ReadError("it is cut short")

    def seek(self, position: int) -> None:
        self.check(position)
        self._file.seek(position)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MOST_HEADER_BYTES:
            raise tarfile.ReadError(f"a header is past the limit of {_MOST_HEADER_BYTES >> 10} KiB")
        self.check(self.tell() + size)
        self.last_read = self._file.read(size)
        if size > TAR_BLOCK and _LONG_NUMBER.search(self.last_read):  # older Pythons parse these in quadratic time
            raise tarfile.ReadError("a header is damaged")
        return self.last_read

    def rest(self) -> Iterator[bytes]:
        while block := self._file.read(min(1 << 20, self._end - self.tell())):
            yield block
        if self._path.endswith(GZIPPED):
            self.check(self.tell() + 1)


def _members(span: _Span, path: str, prefix: str) -> Iterator[TarMember]:
    """Yields the members without seeking backwards, which would make gzip decompress from the start again."""
    with tarfile.open(fileobj=span, mode="r:") as tar:  # type: ignore[call-overload]
        for info in tar:
            tar.members.clear()  # otherwise tarfile keeps every header in memory
            if info.size < 0:
                raise tarfile.ReadError("a header is damaged")
            if info.isreg() and not info.issparse():
                span.check(info.offset_data + info.size)
                yield TarMember(path, prefix + info.name.removeprefix("./"), info.offset_data, info.size)
            elif not info.isdir():
                raise UsageError(
                    f"{path} holds {prefix}{info.name} as a link or a special file. Make it again with "
                    "tar --dereference --hard-dereference."
                )
    # tarfile treats a damaged or truncated header as the end of the archive, which would silently lose the rest.
    if span.last_read != bytes(TAR_BLOCK):
        raise tarfile.ReadError("it is cut short, or a header is damaged")
    if any(b"ustar" in block for block in span.rest()):  # reading to the end also checks gzip's checksum
        raise UsageError(
            f"{path} has more files after the end of a tar. If it was joined with cat, give its parts. If not, "
            "download or copy it again."
        )


def _opened(path: str) -> IO[bytes]:
    return gzip.open(path) if path.endswith(GZIPPED) else open(path, "rb")  # type: ignore[return-value]


def _held_open(path: str) -> Iterator[IO[bytes]]:
    """Yields the same open file each time, and closes it when the generator is garbage-collected."""
    with _opened(path) as file:
        while True:
            yield file


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # tarfile raises many exception types for damaged headers
        if isinstance(error, OSError) and error.filename:
            raise UsageError(f"cannot read {where}: {error.strerror}. Check the path and its permissions.") from error
        raise UsageError(
            f"{where} is not a whole tar file ({first_line(error)}). Download or copy it again."
        ) from error
