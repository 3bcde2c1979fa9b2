"""`dali-foraug stage`."""

import argparse

from .._support.urls import is_url, without_secrets
from ..errors import UsageError
from .arguments import add_pack_argument, open_pack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pack_argument(parser, "URL")
    parser.add_argument("--split", action="append", help="only this split; may be repeated (default: all)")


def run(args: argparse.Namespace) -> None:
    if not is_url(args.pack):
        raise UsageError(
            f"{without_secrets(args.pack)} is not a URL. To stage from a mounted disk, give file:// and the whole path."
        )
    pack = open_pack(args)
    pack.stage(*args.split or pack.splits, in_job=False)
    print(pack.path)
