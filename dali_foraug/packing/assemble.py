"""Joins the finished shards of a split into its index, its keys and its entry in the manifest."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..pack.format import PARTS, index_name, keys_name
from ..pack.index import index_header, is_image, write_file
from ..pack.keys import encode_keys, encode_name
from ..pack.manifest import ShardRecord, SplitRecord
from .shards import Shard, empty_counts


def assemble_split(name: str, shards: list[Shard], skipped: list[dict[str, str]], folder: Path) -> SplitRecord:
    """Reads the shards' rows again for each pass, so that the whole index is never in memory."""
    counts, shard_records = empty_counts(), []
    stems, stem_sizes = bytearray(), []
    for shard in shards:
        receipt = shard.receipt()
        shard_records.append(ShardRecord(receipt.size, receipt.sha256))
        for part, part_counts in receipt.counts.items():
            for what, count in part_counts.items():
                counts[part][what] += count
    for shard, _, _, chosen in _in_index_order(shards):
        encoded = [encode_name(stem) for stem, take in zip(shard.receipt().stems, chosen, strict=True) if take]
        stems += b"".join(encoded)
        stem_sizes.append(np.array([len(stem) for stem in encoded], np.uint32))
    sizes = np.concatenate(stem_sizes)
    return SplitRecord(
        rows=len(sizes),
        images=sum(int(is_image(shard.rows()).sum()) for shard in shards),
        index=write_file(folder / index_name(name), _index_pieces(shards, len(sizes))),
        keys=write_file(folder / keys_name(name), encode_keys(sizes, bytes(stems))),
        counts=counts,
        skipped=skipped,
        shards=shard_records,
    )


def _in_index_order(shards: list[Shard]) -> Iterator[tuple[Shard, int, NDArray[np.void], NDArray[np.bool_]]]:
    """Every shard twice: with its images chosen, and then with its lone backgrounds."""
    for images in (True, False):
        for number, shard in enumerate(shards):
            rows = shard.rows()
            yield shard, number, rows, is_image(rows) == images


def _index_pieces(shards: list[Shard], num_rows: int) -> Iterator[bytes]:
    typical_ratio = _median_ratio(shards)
    yield index_header(num_rows)
    for _, number, rows, chosen in _in_index_order(shards):
        for part in PARTS:
            rows[part]["shard"][rows[part]["size"] > 0] = number
        # A foreground that came alone has no picture to be a share of.
        unknown = np.isnan(rows["ratio"])
        rows["ratio"][unknown] = typical_ratio or rows["mean_alpha"][unknown]
        yield rows[chosen].tobytes()


def _median_ratio(shards: list[Shard]) -> float:
    known = np.concatenate([ratios[ratios > 0] for ratios in (shard.rows()["ratio"] for shard in shards)])
    return float(np.median(known)) if len(known) else 0.0
