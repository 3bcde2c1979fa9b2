"""`dali-foraug info`."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from .arguments import add_pack_argument, open_pack

if TYPE_CHECKING:
    from ..pack import Pack

_ROWS = {
    "images": "images",
    "pairs": "whole pairs",
    "originals": "originals",
    "foregrounds": "foregrounds",
    "backgrounds": "backgrounds",
    "reencoded": "re-encoded originals and backgrounds",
    "resized": "  of which resized",
    "resized_foregrounds": "resized foregrounds",
    "shards": "shards",
}
_MOST_SKIPPED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pack_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with every class and every skipped file")


def run(args: argparse.Namespace) -> None:
    print_summary(summarise(open_pack(args)), args.json)


def summarise(pack: "Pack") -> dict[str, Any]:
    from ..pack import Split

    splits = {}
    for name in pack.splits:
        split = Split(pack, name) if pack.url else pack.split(name)  # Split() downloads no shard
        is_pair = (split.index["foreground"]["size"] > 0) & (split.index["background"]["size"] > 0)
        splits[split.name] = {
            "images": split.num_images,
            "pairs": int(is_pair.sum()),
            **{f"{part}s": counts["stored"] for part, counts in split.counts.items()},
            "reencoded": split.num_reencoded,
            "resized": split.num_resized,
            "resized_foregrounds": split.counts["foreground"]["resized"],
            "shards": len(split.shard_sizes),
            "bytes": sum(split.shard_sizes),
            "skipped": split.skipped,
        }
    return {
        "path": pack.location,
        "format": pack.format,
        "fingerprint": pack.fingerprint,
        "max_side": pack.max_side,
        "classes": pack.classes,
        "splits": splits,
    }


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    from tqdm import tqdm

    splits = summary["splits"]
    print(f"{summary['path']}: format {summary['format']}, fingerprint {summary['fingerprint']}")
    print(f"classes: {len(summary['classes']):,}; --max-side: {summary['max_side']}\n")
    table = {"": list(splits)}
    table |= {title: [f"{split[field]:,}" for split in splits.values()] for field, title in _ROWS.items()}
    table["size"] = [tqdm.format_sizeof(split["bytes"], "B") for split in splits.values()]
    table["skipped files"] = [f"{len(split['skipped']):,}" for split in splits.values()]
    for title, cells in table.items():
        print(title.ljust(max(map(len, table))) + "".join(cell.rjust(12) for cell in cells))
    skipped = [(name, bad) for name, split in splits.items() for bad in split["skipped"]]
    for name, bad in skipped[:_MOST_SKIPPED_SHOWN]:
        print(f"skipped the {bad['part']} of {bad['key']!r} in {name}: {bad['reason']}")
    if len(skipped) > _MOST_SKIPPED_SHOWN:
        print("--json lists all skipped files")
