"""Joins the finished shards of a split into its index, its keys and its entry in the manifest."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...pack.format import PARTS, ROW, index_name, keys_name
from ...pack.index import index_header, is_image, write_file
from ...pack.keys import encode_keys, encode_name
from ...pack.manifest import ShardRecord, SplitRecord
from .shards import Shard, empty_counts

_CHUNK_ROWS = 1 << 16


def assemble_split(name: str, shards: list[Shard], skipped: list[dict[str, str]], folder: Path) -> SplitRecord:
    """Writes a split's index and keys. Rows are sorted, so an image's id does not depend on the source's order."""
    counts, shard_records = empty_counts(), []
    stems: list[str] = []
    rows = np.empty(sum(len(shard.rows()) for shard in shards), ROW)
    for number, shard in enumerate(shards):
        receipt, own = shard.receipt(), shard.rows()
        shard_records.append(ShardRecord(receipt.size, receipt.sha256))
        for part in PARTS:
            own[part]["shard"][own[part]["size"] > 0] = number
            for what, count in receipt.counts[part].items():
                counts[part][what] += count
        rows[len(stems) : len(stems) + len(own)] = own
        stems += receipt.stems
    _fill_unknown_ratios(rows)
    order = np.argsort(np.array(stems, object), kind="stable")
    order = order[np.lexsort((rows["label"][order], ~is_image(rows)[order]))]
    text, sizes = bytearray(), np.empty(len(order), np.uint32)
    for place, row in enumerate(order):
        text += (stem := encode_name(stems[row]))
        sizes[place] = len(stem)
    return SplitRecord(
        rows=len(rows),
        images=int(is_image(rows).sum()),
        index=write_file(folder / index_name(name), _index_pieces(rows, order)),
        keys=write_file(folder / keys_name(name), encode_keys(sizes, bytes(text))),
        counts=counts,
        skipped=skipped,
        shards=shard_records,
    )


def _fill_unknown_ratios(rows: NDArray[np.void]) -> None:
    """Gives a foreground with no background or original the median ratio, or its mean alpha if no ratio is known."""
    ratios = rows["ratio"]
    known, unknown = ratios[ratios > 0], np.isnan(ratios)
    ratios[unknown] = np.median(known) if len(known) else rows["mean_alpha"][unknown]


def _index_pieces(rows: NDArray[np.void], order: NDArray[np.intp]) -> Iterator[bytes]:
    yield index_header(len(rows))
    for start in range(0, len(order), _CHUNK_ROWS):
        yield rows[order[start : start + _CHUNK_ROWS]].tobytes()
