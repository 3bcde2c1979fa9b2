"""`dali-foraug verify`."""

import argparse
import json
import sys

from ..errors import PackError
from .arguments import add_pack_argument, open_pack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pack_argument(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> None:
    from ..pack import verify_pack
    from ..pack.manifest import REMEDY

    pack = open_pack(args)
    checked = f"the copy of {pack.url} in {pack.path}" if pack.url else args.pack
    problems = verify_pack(pack, progress=True)
    if args.json:
        print(json.dumps({"ok": not problems, "problems": [problem._asdict() for problem in problems]}, indent=2))
    elif problems:
        print("\n".join(problem.message for problem in problems), file=sys.stderr)
    else:
        print(f"{checked} is sound: every byte matches its checksum")
    if problems:
        remedy = "Delete its damaged files, and the next run downloads them again." if pack.url else REMEDY
        raise PackError(f"{checked} is damaged. {remedy}")
