"""The arguments that several commands share: the pack, the recipe's fields and the shard."""

import argparse
import ast
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from .._support.environment.ranks import mpirun_tasks
from ..errors import UsageError
from ..recipe import Recipe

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


def add_set_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        metavar="FIELD=VALUE",
        action="append",
        default=[],
        help="a field of the recipe, such as bates=-2, order=crop-paste or crop_scale=0.5,1; may be repeated",
    )


def read_changes(args: argparse.Namespace) -> dict[str, Any]:
    return {name: read_value(value) for name, value in (split_field("--set", text) for text in args.set)}


def split_field(option: str, text: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    name, names = name.lower().replace("-", "_"), [each.name for each in fields(Recipe)]
    if not equals or name not in names:
        raise UsageError(f"{option} {text}: give FIELD=VALUE, where FIELD is one of {', '.join(names)}.")
    return name, value


def read_value(text: str) -> Any:
    text = text.removeprefix("\ufeff")  # "$(cat policy.json)" keeps an editor's byte-order mark
    with suppress(ValueError):  # JSON comes first: Python would read an escaped emoji as two characters
        return json.loads(text)
    try:
        return ast.literal_eval(text.capitalize() if text.isalpha() else text)
    except (ValueError, SyntaxError, TypeError):
        return text.lower()


def add_shard_argument(add: Callable[..., object]) -> None:
    add("--shard", type=_shard, metavar="I/N", help="take share I of N, from 0; set by torchrun, mpirun and SLURM")


def given_shard(args: argparse.Namespace) -> tuple[int, int] | None:
    """Returns `--shard` for the ranks to split, or None if a script has set it to this mpirun task's own rank."""
    return None if args.shard == mpirun_tasks() else args.shard


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard such as 0/4")
    return int(index), int(count)
