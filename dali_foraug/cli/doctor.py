"""dali-foraug doctor"""

import argparse
import json
from dataclasses import asdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    from .. import doctor

    found = doctor.look_around()
    if not args.json:  # first, in case the pipeline takes the process down
        print(*(f"{name:13}{version}" for name, version in doctor.versions(found).items()), "", sep="\n", flush=True)
    findings = doctor.clashes(found) + (doctor.try_pipelines(bool(found.gpus)) if found.dali else [])
    if args.json:
        print(json.dumps({**asdict(found), "findings": [asdict(each) for each in findings]}, indent=2))
    else:
        print(*(f"{each.level:13}{each.message}" for each in findings), sep="\n")
    return int(any(each.level == "problem" for each in findings))
