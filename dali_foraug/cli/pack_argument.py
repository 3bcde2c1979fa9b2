"""The PACK argument of the commands that read a pack, which may be a URL."""

import argparse
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..pack import Pack


def add_pack_argument(parser: argparse.ArgumentParser, metavar: str = "PACK") -> None:
    parser.add_argument("pack", metavar=metavar, help="the pack's folder, which may be at a URL: s3://bucket/a.pack")
    add = parser.add_argument_group("for a URL").add_argument
    add("--cache-dir", metavar="DIR", help="for its local copy (default: $FORAUG_CACHE_DIR, or ~/.cache/dali-foraug)")
    add("--storage-options", type=_json_object, metavar="JSON", help="""for fsspec, such as '{"anon": true}'""")


def open_pack(args: argparse.Namespace) -> "Pack":
    from ..pack import Pack

    return Pack(args.pack, cache_dir=args.cache_dir, storage_options=args.storage_options)


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):  # argparse would repeat the text, with any secret in it
        if isinstance(options := json.loads(text), dict):
            return options
    raise argparse.ArgumentTypeError("""give a JSON object, such as '{"anon": true}'""")
