"""`dali-foraug verify`."""

import argparse
import json
import sys

from ..errors import PackError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pack", metavar="PACK", help="the pack's folder")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> None:
    from ..pack import verify_pack
    from ..pack.manifest import REMEDY

    problems = verify_pack(args.pack, progress=True)
    if args.json:
        print(json.dumps({"ok": not problems, "problems": [problem._asdict() for problem in problems]}, indent=2))
    elif problems:
        print("\n".join(problem.message for problem in problems), file=sys.stderr)
    else:
        print(f"{args.pack} is sound: every byte matches its checksum")
    if problems:
        raise PackError(f"{args.pack} is damaged. {REMEDY}")
