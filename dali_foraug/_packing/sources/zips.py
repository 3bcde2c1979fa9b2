"""Lists and reads the members of a zip.

`zipfile.ZipFile` reads the whole central directory into objects whenever it opens a file. For ImageNet's zips that
takes a gigabyte in each process, so this module parses the directory itself. It also does its own decompression,
since zipfile inflates bzip2 and LZMA past the size that a member states.
"""

import bz2
import lzma
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ...errors import UsageError
from ..image_files import ReadFailed, check_file_size, reading

# The records of PKWARE's APPNOTE.TXT, reduced to their signatures and the fields that are needed here.
_END = struct.Struct("<4s6xHII2x")  # the directory's count of entries, size and offset
_END_64 = struct.Struct("<4s28xQQQ20x")  # the same fields for Zip64, and the locator that follows
_ENTRY = struct.Struct("<4s4xHH4xIIIHHH8xI")
_LOCAL_HEADER = struct.Struct("<4s2xH18xHH")  # the flags, and the sizes of the name and of the extra fields
_LZMA_HEADER = struct.Struct("<4xBI")  # the coder's settings and the size of its dictionary
_LONGEST_COMMENT = 0xFFFF
_SEE_ZIP64 = 0xFFFFFFFF
_ENCRYPTED, _UTF8_NAME = 1, 0x800
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class ZipMember(NamedTuple):
    path: str
    name: str  # with "/" between folders
    offset: int
    method: int
    stored_size: int
    size: int
    crc: int

    def read(self) -> bytes:
        """Raises BadImage."""
        check_file_size(max(self.size, self.stored_size))
        try:
            with reading(), open(self.path, "rb") as file:
                file.seek(self.offset)
                flags, name_size, extra_size = _unpack(_LOCAL_HEADER, b"PK\3\4", file.read(_LOCAL_HEADER.size))
                if _decode_name(file.read(name_size), flags) != self.name:  # the name holds the class, and has no CRC
                    raise zipfile.BadZipFile
                file.seek(extra_size, os.SEEK_CUR)
                stored = file.read(self.stored_size)
            data = _inflated(stored, self.method, self.size) if self.size else b""  # to zlib, 0 means no limit
            if zlib.crc32(data) != self.crc:
                raise zipfile.BadZipFile
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error, OSError, ValueError) as error:
            raise ReadFailed("its bytes in the zip are damaged") from error
        return data

    def stamp(self) -> object:
        return None  # the CRC is already one of the fields


def _inflated(stored: bytes, method: int, size: int) -> bytes:
    """At most `size` bytes, whatever the stream holds."""
    if method == zipfile.ZIP_STORED:
        return stored[:size]
    if method == zipfile.ZIP_DEFLATED:
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(stored, size)
    if method == zipfile.ZIP_BZIP2:
        return bz2.BZ2Decompressor().decompress(stored, size)
    # Decode as a .lzma file of unknown length. The decoder allocates the whole dictionary, so cap that at `size`.
    settings, dictionary_size = _LZMA_HEADER.unpack_from(stored)
    header = struct.pack("<BIq", settings, min(dictionary_size, size), -1)
    return lzma.LZMADecompressor(lzma.FORMAT_ALONE).decompress(header + stored[_LZMA_HEADER.size :], size)


def list_zip(path: Path) -> Iterator[ZipMember]:
    """Yields the file members, except those that macOS adds. A name that the zip holds twice is yielded twice."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise zipfile.BadZipFile("it is not a regular file")
        with path.open("rb") as file:
            for member in _members(file, str(path)):
                if (member.size or not member.name.endswith("/")) and "__MACOSX/" not in member.name:
                    yield member
    except (zipfile.BadZipFile, struct.error, UnicodeError) as error:
        raise UsageError(f"{path} is not a whole zip file ({error}). Download or copy it again.") from error
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path and its permissions.") from error


def _members(file: BinaryIO, path: str) -> Iterator[ZipMember]:
    start, end, shift, count = _find_directory(file)
    if shift >= _END.size:
        file.seek(shift - _END.size)
        if file.read(4) == b"PK\5\6":  # an earlier zip ends here, and the directory does not list its members
            raise UsageError(f"{path} is several zips joined end to end. Extract each of those, and pack the folder.")
    file.seek(start)
    while start < end:
        entry = _unpack(_ENTRY, b"PK\1\2", file.read(_ENTRY.size))
        flags, method, crc, stored_size, size, name_size, extra_size, comment_size, offset = entry
        rest = file.read(name_size + extra_size + comment_size)
        start, count = start + _ENTRY.size + len(rest), count - 1
        if _SEE_ZIP64 in (size, stored_size, offset):
            size, stored_size, offset = _widened((size, stored_size, offset), rest[name_size:][:extra_size])
        if flags & _ENCRYPTED or method not in _METHODS:
            cause = "needs a password" if flags & _ENCRYPTED else f"uses compression method {method}"
            raise UsageError(f"{path} {cause}. Unzip it, and pack the folder.")
        if not 0 <= offset + shift <= end - stored_size:
            raise zipfile.BadZipFile("a member lies outside it")
        yield ZipMember(path, _decode_name(rest[:name_size], flags), offset + shift, method, stored_size, size, crc)
    if start != end or count % 0x10000:  # old tools let the count wrap round
        raise zipfile.BadZipFile("its directory is damaged")


def _decode_name(name: bytes, flags: int) -> str:
    # Most zip tools store the file system's raw bytes, and leave the UTF-8 flag unset.
    return (name.decode() if flags & _UTF8_NAME else os.fsdecode(name)).replace("\\", "/")


def _find_directory(file: BinaryIO) -> tuple[int, int, int, int]:
    """Returns the central directory's start and end, the number of bytes prepended to the zip, and the entry count."""
    tail_start = file.seek(max(0, file.seek(0, os.SEEK_END) - _END_64.size - _END.size - _LONGEST_COMMENT))
    tail = file.read()
    end = tail.rfind(b"PK\5\6", 0, len(tail) - _END.size + 4)
    if end < 0:
        raise zipfile.BadZipFile("its end is missing")
    count, size, offset = _END.unpack_from(tail, end)[1:]
    if end >= _END_64.size and tail.startswith(b"PK\6\6", end - _END_64.size):
        end -= _END_64.size
        count, size, offset = _END_64.unpack_from(tail, end)[1:]
    start = tail_start + end - size
    if start < 0 or (start and not size):
        raise zipfile.BadZipFile("its directory is missing")
    return start, start + size, start - offset, count


def _widened(values: tuple[int, ...], extra: bytes) -> list[int]:
    """Takes the values that do not fit 32 bits from the Zip64 field."""
    kind, size = struct.unpack_from("<HH", extra)
    while kind != 1:
        extra = extra[4 + size :]
        kind, size = struct.unpack_from("<HH", extra)
    wide = iter(struct.unpack_from(f"<{values.count(_SEE_ZIP64)}Q", extra, 4))
    return [next(wide) if value == _SEE_ZIP64 else value for value in values]


def _unpack(layout: struct.Struct, signature: bytes, data: bytes) -> tuple[int, ...]:
    if not data.startswith(signature):
        raise zipfile.BadZipFile("a header is damaged")
    return layout.unpack(data)[1:]
