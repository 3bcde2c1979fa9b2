"""Lists a catalogue's pairs with their originals, for the source to check."""

from collections.abc import Container, Iterable, Iterator

from ..._cutouts.currency import PackedPair
from ..sources.files import LooseFile, location
from .joining import SourceSplit


def packed_pairs(splits: Iterable[SourceSplit], with_originals: Container[str]) -> Iterator[PackedPair]:
    for split in splits:
        for image in split:
            if image.files.keys() != {"original"}:
                original = image.files.get("original")
                path = location(original) if isinstance(original, LooseFile) else None
                yield PackedPair(f"{split.name}/{image.key}", original is None and split.name in with_originals, path)
