"""Copies one split of a pack into shards of the current format."""

import hashlib
import heapq
from collections.abc import Iterator
from dataclasses import replace

from tqdm import tqdm

from ..errors import PackError
from ..pack.format import MAX_JPEG_SIDE, PARTS
from ..pack.manifest import Manifest, SplitRecord
from ..pack.reader import Pack, Split
from .images import BadImage, Converted
from .shards import Packable
from .sources import SourceImage
from .split_writer import RELEASES, SplitWriter
from .trees import ReadFailed
from .workers import Workers


class SplitCopier(SplitWriter):
    """Keeps each image's bytes, row and ratio. An image's `files` name its row in the old index."""

    def __init__(self, pack: Pack, split: Split, pool: Workers, bar: tqdm) -> None:
        self._pack, self._split = pack, split
        super().__init__(self._images(), len(self._split.index), pool, bar)

    def _images(self) -> Iterator[SourceImage]:
        images, rows = self._split.num_images, len(self._split.index)
        # The index has the lone backgrounds last, and the shards have them among the others.
        return heapq.merge(map(self._image, range(images)), map(self._image, range(images, rows)), key=lambda i: i[:3])

    def _image(self, row: int) -> SourceImage:
        entry = self._split.index[row]
        class_name = self._pack.classes[entry["label"]]
        stem = self._split.keys[row][len(class_name) + 1 :]
        return SourceImage(int(entry["label"]), class_name, stem, {p: str(row) for p in PARTS if entry[p]["size"]})

    def _digest(self, group: list[SourceImage]) -> str:
        return hashlib.sha256(ascii((RELEASES, self._pack.fingerprint, self._split.name, group)).encode()).hexdigest()

    def _prepare(self, image: SourceImage) -> Packable:
        row = int(next(iter(image.files.values())))
        entry, mask = self._split.index[row], b""
        outcomes: dict[str, Converted | BadImage] = {}
        requests = {}
        for part in image.files:
            try:
                if part == "foreground":
                    mask = self._split.read(row, "mask")
                # As an original, since a plain JPEG then keeps its bytes.
                requests[part] = self._split.read(row, part), "original", MAX_JPEG_SIDE
            except PackError:
                outcomes[part] = ReadFailed("it is damaged or unreadable in the old pack")
        files = {
            part: f"the {part} of {image.key} in {self._split.shard_paths[entry[part]['shard']]}"
            for part in image.files
        }
        outcomes |= self._convert(requests, files)
        if isinstance(colours := outcomes.get("foreground"), Converted):
            outcomes["foreground"] = colours._replace(reencoded=False, mask=mask, mean_alpha=entry["mean_alpha"])
        return Packable.of(image, outcomes, files, entry["ratio"])


def as_copy_of(old: Pack, manifest: Manifest) -> Manifest:
    """Adds what the first packing re-encoded, resized and skipped, and the packs whose loader states still apply."""
    splits = {name: _with_history(record, old.manifest.splits[name]) for name, record in manifest.splits.items()}
    is_whole = splits.keys() == set(old.splits) and not any(record.skipped for record in manifest.splits.values())
    return replace(manifest, splits=splits, copy_of=[*old.manifest.copy_of, old.fingerprint] if is_whole else [])


def _with_history(new: SplitRecord, old: SplitRecord) -> SplitRecord:
    counts = {
        part: {what: min(count + old.counts[part][what], now["stored"]) for what, count in now.items()}
        for part, now in new.counts.items()
    }
    return replace(new, counts=counts, skipped=old.skipped + new.skipped)
