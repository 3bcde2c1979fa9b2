"""Writes one tar shard, and a JSON summary (its receipt) that lets a resumed run reuse the shard."""

import errno
import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...pack.format import PARTS, ROW
from ..conversion.task import Packable
from .tar import END_OF_TAR, tar_record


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
    read_failed: bool = False  # a read may succeed next time, so the shard is not reused

    def add(self, packable: Packable) -> None:
        self.stems.append(packable.stem)
        for part, converted in packable.parts.items():
            self.counts[part]["stored"] += 1
            self.counts[part]["reencoded"] += converted.reencoded
            self.counts[part]["resized"] += converted.size != converted.source_size


class Shard:
    """A shard in the work folder, named by a hash of its inputs. The receipt is written last and marks it complete."""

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
        except (FileNotFoundError, TypeError, ValueError):
            return False
        return not receipt.read_failed and sizes == (receipt.size, len(receipt.stems) * ROW.itemsize)

    def write(self, images: Iterable[Packable]) -> Receipt:
        self._receipt_path.unlink(missing_ok=True)
        receipt, rows, checksum = Receipt(), bytearray(), hashlib.sha256()
        with self.tar_path.open("wb") as file:
            for image in images:
                receipt.bad_files += image.bad_files
                receipt.read_failed |= image.read_failed
                if image.parts:
                    record, row = _lay_out(image, file.tell())
                    file.write(record)
                    checksum.update(record)
                    rows += row.tobytes()
                    receipt.add(image)
            file.write(END_OF_TAR)
            checksum.update(END_OF_TAR)
            receipt.size, receipt.sha256 = file.tell(), checksum.hexdigest()
        self._rows_path.write_bytes(rows)
        return receipt

    def seal(self, receipt: Receipt) -> None:
        sync(self.tar_path)
        sync(self._rows_path)
        self._receipt_path.write_text(json.dumps(asdict(receipt)))


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):  # some file systems cannot fsync a folder
            raise
    finally:
        os.close(descriptor)


def _lay_out(packable: Packable, offset: int) -> tuple[bytes, NDArray[np.void]]:
    """Returns an image's tar members and its index row at this offset. The shard number is filled in later."""
    row = np.zeros((), ROW)
    row["label"], row["ratio"] = packable.label, packable.ratio
    contents: dict[str, bytes] = {}
    for part, converted in packable.parts.items():
        contents |= {part: converted.jpeg, f"{part}_seek_table": converted.seek_table}
        row[f"{part}_jpeg_size"] = len(converted.jpeg)
    if foreground := packable.parts.get("foreground"):
        contents["mask"] = foreground.mask
        row["mask_size"], row["mean_alpha"] = len(foreground.mask), foreground.mean_alpha
    record, starts = tar_record(packable.key, packable.label, contents)
    for part, converted in packable.parts.items():
        last = "mask" if part == "foreground" else f"{part}_seek_table"
        data = memoryview(record)[starts[part] : starts[last] + len(contents[last])]
        width, height = converted.size
        row[part] = offset + starts[part], 0, len(data), zlib.adler32(data), height, width
    return record, row
