"""dali-foraug doctor"""

import argparse
import json
from dataclasses import asdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    from ..decoders import installed_decoders
    from ..doctor.installation import Finding, clashes, look_around, versions
    from ..doctor.trial import cause_of, try_decoders

    found = look_around()
    if not args.json:  # first, in case the pipeline takes the process down
        print(*(f"{name:13}{version}" for name, version in versions(found).items()), "", sep="\n", flush=True)
    findings = clashes(found)
    try:
        findings += try_decoders(installed_decoders(), ["cpu", "cuda"] if found.gpus else ["cpu"])
    except Exception as error:
        findings.append(Finding("problem", f"Packing the bundled photos failed: {cause_of(error)}"))
    if args.json:
        print(json.dumps({**asdict(found), "findings": [asdict(each) for each in findings]}, indent=2))
    else:
        print(*(f"{each.level:13}{each.message}" for each in findings), sep="\n")
    return int(any(each.level == "problem" for each in findings))
