"""Lists and reads the members of an uncompressed tar, which may itself lie in one."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...errors import UsageError
from ...messages import first_line
from ...pack.format import TAR_BLOCK
from .files import location, read_range, stamp_of


class TarMember(NamedTuple):
    path: str
    name: str
    offset: int
    size: int

    def read(self) -> bytes:
        return read_range(self.path, self.offset, self.size)

    def stamp(self) -> object:
        return stamp_of(self.path)


def list_tar(tar: Path | TarMember) -> Iterator[TarMember]:
    """The files. Those of an inner tar have its name as their folder."""
    if isinstance(tar, TarMember):
        path, where, prefix, start = tar.path, location(tar), f"{tar.name}/", tar.offset
    else:
        path, where, prefix, start = str(tar), str(tar), "", 0
    try:
        with open(path, "rb") as file:
            file.seek(start)
            for info in _headers(file):
                if info.isreg() and not info.issparse():
                    yield TarMember(path, prefix + info.name.removeprefix("./"), info.offset_data, info.size)
                elif not info.isdir():
                    raise UsageError(
                        f"{where} holds {info.name} as a link or a special file. Make it again with "
                        "tar --dereference --hard-dereference."
                    )
    except UsageError:
        raise
    except Exception as error:  # tarfile raises all kinds on damaged headers
        if isinstance(error, OSError) and error.filename:
            raise UsageError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
        raise UsageError(
            f"{where} is not a whole tar file ({first_line(error)}). Download or copy it again."
        ) from error


def _headers(file: BinaryIO) -> Iterator[tarfile.TarInfo]:
    with tarfile.open(fileobj=file, mode="r:") as tar:
        while info := tar.next():
            if info.size < 0:
                raise tarfile.ReadError("a header is damaged")
            tar.members.clear()  # type: ignore[attr-defined]  # or it would keep every header
            yield info
        # tarfile takes a header that is damaged or cut off for the end, which would lose the rest in silence.
        file.seek(tar.offset)
        if file.read(TAR_BLOCK) != bytes(TAR_BLOCK):
            raise tarfile.ReadError("it is cut short, or a header is damaged")
