"""Writes one tar shard, and the receipt that lets a later run keep it."""

import hashlib
import json
import os
import tarfile
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .format import PARTS, ROW
from .images import Converted
from .keys import encode_stem
from .sources import SourceImage

_SUFFIXES = {"original": "jpg", "background": "bg.jpg", "foreground": "fg.jpg"}


class Packable(NamedTuple):
    image: SourceImage
    parts: dict[str, tuple[bytes, Converted]]  # the JPEG to store, and how it came about
    ratio: float
    bad_files: list[dict[str, str]]  # key, part, reason and file
    read_failed: bool


def empty_counts() -> dict[str, dict[str, int]]:
    return {part: {"stored": 0, "reencoded": 0, "resized": 0} for part in PARTS}


@dataclass
class Receipt:
    """What a finished shard holds, apart from its rows."""

    size: int = 0
    sha256: str = ""
    stems: list[str] = field(default_factory=list)
    counts: dict[str, dict[str, int]] = field(default_factory=empty_counts)
    bad_files: list[dict[str, str]] = field(default_factory=list)
    read_failed: bool = False


class Shard:
    """A shard in the work folder, named for its inputs. The receipt is written last and marks it as whole."""

    def __init__(self, folder: Path, digest: str) -> None:
        self.tar_path, self._rows_path, self._receipt_path = (
            folder / f"{digest}.{suffix}" for suffix in ("tar", "rows", "json")
        )

    def receipt(self) -> Receipt:
        return Receipt(**json.loads(self._receipt_path.read_bytes()))

    def rows(self) -> NDArray[np.void]:
        return np.fromfile(self._rows_path, ROW)

    def can_be_kept(self) -> bool:
        try:
            receipt = self.receipt()
            sizes = self.tar_path.stat().st_size, self._rows_path.stat().st_size
        except (FileNotFoundError, ValueError):
            return False
        return not receipt.read_failed and sizes == (receipt.size, len(receipt.stems) * ROW.itemsize)

    def write(self, images: Iterable[Packable]) -> None:
        self._receipt_path.unlink(missing_ok=True)
        receipt, rows = Receipt(), bytearray()
        with self.tar_path.open("wb") as file:
            tar = _Tar(file)
            for image in images:
                receipt.bad_files += image.bad_files
                receipt.read_failed |= image.read_failed
                if image.parts:
                    rows += _add_image(tar, image, receipt).tobytes()
            receipt.size, receipt.sha256 = tar.finish()
        self._rows_path.write_bytes(rows)
        sync(self.tar_path)
        sync(self._rows_path)
        self._receipt_path.write_text(json.dumps(asdict(receipt)))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Tar:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._hash, self._size = file, hashlib.sha256(), 0

    def add(self, *members: tuple[str, bytes]) -> tuple[int, memoryview]:
        """Returns the offset and the bytes from the start of the first member's data to the end of the last's."""
        pieces = []
        for name, data in members:
            header = tarfile.TarInfo(name)  # its defaults hold no time and no owner
            header.size = len(data)
            pieces += [header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % tarfile.BLOCKSIZE)]
        block = b"".join(pieces)
        offset = self._size + tarfile.BLOCKSIZE
        self._write(block)
        return offset, memoryview(block)[tarfile.BLOCKSIZE : len(block) - len(pieces[-1])]

    def finish(self) -> tuple[int, str]:
        self._write(bytes(2 * tarfile.BLOCKSIZE))
        return self._size, self._hash.hexdigest()

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._hash.update(data)
        self._size += len(data)


def _add_image(tar: _Tar, packable: Packable, receipt: Receipt) -> NDArray[np.void]:
    image = packable.image
    key = encode_stem(image.key)
    # From the key and not the row, so that a shard's bytes do not depend on the shards before it.
    name = hashlib.sha256(key).hexdigest()[:20]
    tar.add((f"{name}.txt", key), (f"{name}.cls", b"%d" % image.label))
    row = np.zeros((), ROW)
    row["label"], row["ratio"] = image.label, packable.ratio
    for part, (jpeg, converted) in packable.parts.items():
        members = [(f"{name}.{_SUFFIXES[part]}", jpeg)]
        if part == "foreground":
            members.append((f"{name}.mask", converted.mask))
            row["foreground_jpeg_size"], row["mask_size"] = len(jpeg), len(converted.mask)
            row["mean_alpha"] = converted.mean_alpha
        offset, data = tar.add(*members)
        width, height = converted.size
        row[part] = offset, 0, len(data), zlib.adler32(data), height, width
        counts = receipt.counts[part]
        counts["stored"] += 1
        counts["reencoded"] += converted.jpeg is not None
        counts["resized"] += converted.size != converted.source_size
    receipt.stems.append(image.stem)
    return row
