"""Turns one split of the source into shards, and keeps those that an earlier run finished."""

import hashlib
import math
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import PIL
from tqdm import tqdm

from ... import __version__
from ...errors import PackError
from ...pack.format import FORMAT_VERSION
from ...pack.keys import encode_name
from ..catalogue.joining import SourceImage, SourceSplit
from ..conversion.task import Conversion, Packable, convert_image
from ..conversion.workers import WorkerDied, Workers
from ..sources.files import File, location
from .findings import PatchFit, stop_if_most_are_bad
from .shards import Shard

_RELEASES = (FORMAT_VERSION, __version__, PIL.__version__)  # a shard written by other versions is not reused
_READ_AHEAD_BYTES = 128 << 20


class _ReadAhead:
    """Limits the bytes that have been fetched from Parquet or gzip files but not yet converted by a worker."""

    def __init__(self) -> None:
        self._bytes, self._changed = 0, threading.Condition()

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._bytes < _READ_AHEAD_BYTES)

    def count(self, image: SourceImage, sign: int) -> None:
        with self._changed:
            self._bytes += sign * sum(len(getattr(file, "data", None) or b"") for file in image.files.values())
            self._changed.notify()


class SplitWriter:
    """Writes a split's shards in order. Each is named by a hash of everything that its bytes depend on."""

    def __init__(
        self, split: SourceSplit, options: Conversion, fetch: Callable[[File], File], pool: Workers, bar: tqdm
    ) -> None:
        self._split, self._options, self._fetch, self._pool, self._bar = split, options, fetch, pool, bar
        self._ahead, self._fit = _ReadAhead(), PatchFit()

    def write(self, folder: Path, skip_bad: bool) -> list[Shard]:
        shards = []
        sealing: Future[None] | None = None
        with ThreadPoolExecutor(1) as sealer:  # runs fsync while the workers convert the next shard
            for group in _group_into_shards(self._split, len(self._split)):
                shard = Shard(folder, self._digest(group)[:32])
                shards.append(shard)
                if shard.can_be_kept():
                    self._bar.update(len(group))
                    continue
                receipt = shard.write(self._converted(group))
                self._fit.check()
                if not skip_bad and len(shards) == 1 and len(group) < len(self._split):
                    stop_if_most_are_bad(receipt.bad_files, len(group))
                if sealing:
                    sealing.result()
                sealing = sealer.submit(shard.seal, receipt)
        if sealing:
            sealing.result()
        return shards

    def _digest(self, group: list[SourceImage]) -> str:
        def describe(images: list[SourceImage]) -> bytes:
            return ascii((images, [file.stamp() for image in images for file in image.files.values()])).encode()

        digest = hashlib.sha256(ascii((_RELEASES, self._split.name, self._options)).encode())
        # Run on the threads, since each stat call is a round trip on network storage.
        for description in self._pool.map(describe, (group[start : start + 64] for start in range(0, len(group), 64))):
            digest.update(description)
        return digest.hexdigest()

    def _converted(self, group: list[SourceImage]) -> Iterator[Packable]:
        for image, packable in zip(group, self._pool.map(self._convert, map(self._fetched, group)), strict=True):
            self._fit.add(image, packable)
            yield packable
            self._bar.update()

    def _fetched(self, image: SourceImage) -> SourceImage:
        self._ahead.wait_for_room()
        image = image._replace(files={part: self._fetch(file) for part, file in image.files.items()})
        self._ahead.count(image, 1)
        return image

    def _convert(self, image: SourceImage) -> Packable:
        try:
            return self._pool.call(convert_image, image, self._options)
        except WorkerDied as error:
            raise PackError(
                f"a worker stopped ({error}) while converting {', '.join(map(location, image.files.values()))}. If "
                "memory ran out, resume with fewer --workers. If it stops at this image again, remove the image."
            ) from error
        finally:
            self._ahead.count(image, -1)


def _group_into_shards(images: Iterable[SourceImage], total: int) -> Iterator[list[SourceImage]]:
    """Ends a shard at a key with a certain hash, and not after a fixed count of images.

    Removing a bad file then changes only the shards near it, so that a resumed run keeps the others.
    """
    typical = 2 ** round(math.log2(min(max(total / 16, 64), max(total / 512, 4096))))
    group: list[SourceImage] = []
    for image in images:
        group.append(image)
        may_cut = zlib.crc32(encode_name(image.key)) % (typical // 2 + 1) == 0
        if len(group) >= (typical // 2 if may_cut else 4 * typical):
            yield group
            group = []
    if group:
        yield group
