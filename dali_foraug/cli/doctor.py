"""`dali-foraug doctor`: checks the installation and tries each decoder."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--timeout", metavar="S", type=float, default=120, help="seconds for each decoder's trial; default: %(default)s"
    )


def run(args: argparse.Namespace) -> int:
    from .._doctor.installation import Finding, clashes, find_installation, versions
    from .._doctor.isolation import cause_of
    from .._doctor.trial import try_decoders
    from .._engine.decoders import installed_decoders, windows_asked
    from .._support.checks import number
    from .._support.instruction_set import instruction_set

    windows_asked(), instruction_set()  # a bad environment variable must not be blamed on the decoders
    seconds, found = number(1, 86400)("--timeout", args.timeout), find_installation()

    def examine() -> Iterator[Finding]:
        yield from clashes(found)
        try:
            yield from try_decoders(installed_decoders(), ["cpu", "cuda"] if found.gpus else ["cpu"], seconds=seconds)
        except Exception as error:
            yield Finding("problem", f"Packing the bundled photos failed: {cause_of(error)}")

    if not args.json:
        print(*(f"{name:13}{version}" for name, version in versions(found).items()), "", sep="\n", flush=True)
    findings = []
    for finding in examine():
        findings.append(finding)
        if not args.json:
            print(f"{finding.level:13}{finding.message}", flush=True)
    if args.json:
        print(json.dumps({**asdict(found), "findings": [asdict(each) for each in findings]}, indent=2))
    return int(any(each.level == "problem" for each in findings))
