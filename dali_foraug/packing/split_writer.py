"""Turns one split of the source into shards, and keeps those that an earlier run finished."""

import hashlib
import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import PIL
from tqdm import tqdm

from .. import __version__
from ..errors import PackError
from ..pack.format import FORMAT_VERSION, MAX_JPEG_SIDE
from ..pack.keys import encode_name
from .images import BadImage, Converted
from .shards import Packable, Shard
from .sources import SourceImage, SourceSplit
from .workers import Request, WorkerDied, Workers

RELEASES = (FORMAT_VERSION, __version__, PIL.__version__)  # a shard that other ones wrote is not kept


def _group_into_shards(images: Iterable[SourceImage], total: int) -> Iterator[list[SourceImage]]:
    """Cuts where a key's hash says so. Removing a bad file then moves few cuts, and the other shards are kept."""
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


class SplitWriter(ABC):
    """A subclass says what each image's parts are, and what they depend on."""

    def __init__(self, images: Iterable[SourceImage], total: int, pool: Workers, bar: tqdm) -> None:
        self._groups, self._pool, self._bar = _group_into_shards(images, total), pool, bar

    def write(self, folder: Path) -> list[Shard]:
        shards = []
        sealing: Future[None] | None = None
        with ThreadPoolExecutor(1) as sealer:  # waits for the disk while the workers get on with the next shard
            for group in self._groups:
                shard = Shard(folder, self._digest(group)[:32])
                shards.append(shard)
                if shard.can_be_kept():
                    self._bar.update(len(group))
                    continue
                receipt = shard.write(self._counted(self._pool.map(self._prepare, group)))
                if sealing:
                    sealing.result()
                sealing = sealer.submit(shard.seal, receipt)
        if sealing:
            sealing.result()
        return shards

    def _counted(self, images: Iterable[Packable]) -> Iterator[Packable]:
        for image in images:
            yield image
            self._bar.update()

    def _convert(self, requests: dict[str, Request], files: dict[str, str]) -> dict[str, Converted | BadImage]:
        try:
            return dict(zip(requests, self._pool.convert(list(requests.values())), strict=True))
        except WorkerDied as error:
            raise PackError(
                f"a worker stopped ({error}) while converting {', '.join(files.values())}. If memory ran out, resume "
                "with fewer --workers. If it stops at this image again, remove the image."
            ) from error

    @abstractmethod
    def _digest(self, group: list[SourceImage]) -> str:
        """Of all that a shard's bytes depend on, in hexadecimal."""

    @abstractmethod
    def _prepare(self, image: SourceImage) -> Packable:
        """Runs on the pool's threads."""


class SplitConverter(SplitWriter):
    """Takes its images from a source's files."""

    def __init__(
        self, split: SourceSplit, classes: list[str], ratios: dict[str, float], max_side: int, pool: Workers, bar: tqdm
    ) -> None:
        super().__init__(split.images(classes), split.size, pool, bar)
        self._split, self._ratios, self._max_side = split, ratios, max_side

    def _digest(self, group: list[SourceImage]) -> str:
        trees = self._split.trees

        def describe(images: list[SourceImage]) -> bytes:
            stamps = [trees[part].stamp(each.class_name, name) for each in images for part, name in each.files.items()]
            facts = images, stamps, [self._ratios.get(image.key) for image in images]
            return ascii(facts).encode()

        paths = sorted(str(tree.path) for tree in trees.values())
        digest = hashlib.sha256(ascii((RELEASES, self._split.name, self._max_side, paths)).encode())
        # On the threads, since each stamp is a round trip on network storage.
        for description in self._pool.map(describe, (group[start : start + 64] for start in range(0, len(group), 64))):
            digest.update(description)
        return digest.hexdigest()

    def _prepare(self, image: SourceImage) -> Packable:
        trees = self._split.trees
        files = {part: trees[part].locate(image.class_name, name) for part, name in image.files.items()}
        outcomes: dict[str, Converted | BadImage] = {}
        requests = {}
        for part, name in image.files.items():
            max_side = MAX_JPEG_SIDE if part == "original" and self._split.name != "train" else self._max_side
            try:
                requests[part] = trees[part].read(image.class_name, name), part, max_side
            except BadImage as error:
                outcomes[part] = error
        outcomes |= self._convert(requests, files)
        packable = Packable.of(image, outcomes, files, self._ratios.get(image.key, 0.0))
        return packable if image.key in self._ratios else packable._replace(ratio=_measure_ratio(packable.parts))


def _measure_ratio(parts: dict[str, Converted]) -> float:
    """NaN for a foreground that came alone."""
    foreground, whole = parts.get("foreground"), parts.get("background") or parts.get("original")
    if not foreground:
        return 0.0
    if not whole:
        return math.nan
    return min(1.0, foreground.mean_alpha * math.prod(foreground.source_size) / math.prod(whole.source_size))
