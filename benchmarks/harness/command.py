"""`dali-foraug bench`."""

import argparse
import json
import math
from collections.abc import Callable
from pathlib import Path

from dali_foraug._support.checks import number
from dali_foraug._support.urls import is_url
from dali_foraug.errors import UsageError

from ..peers.contenders import CONTENDERS
from ..peers.workload import RECIPES, VIEWS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pack", metavar="PACK", nargs="?", help="default: the bundled photos, repeated")
    add("--originals", metavar="DIR", type=Path, help="the ImageFolder that was packed, for the stock loaders")
    add("--fornet", metavar="DIR", type=Path, help="ForNet's folder, for the Pillow loader; default: the pack's parts")
    add(
        "--only",
        metavar="NAME,...",
        type=_names,
        action="extend",
        help=f"from {', '.join(CONTENDERS)}; default: all that suit --recipe",
    )
    add("--recipe", choices=[*RECIPES, *VIEWS], default="3-augment", help="the augmentation; default: %(default)s")
    add("--turns", metavar="N", type=_within(int, 1), default=5, help="with a warm page cache; default: %(default)s")
    add("--cold-turns", metavar="N", type=_within(int, 0), default=1, help="0 keeps the cache; default: %(default)s")
    add("--seconds", metavar="S", type=_within(float, 0), default=1.5, help="of each turn; default: %(default)s")
    add("--model", metavar="NAME", help="also train this timm model on each loader, and time the wait for data")
    add("--device", help="cpu, cuda or cuda:N; default: this rank's GPU if there is one")
    add("--batch-size", metavar="N", type=_within(int, 1), help="default: 256 on a GPU, 64 on the CPU, or what fits")
    add("--cores", metavar="N", type=_within(int, 1), help="for each rank; default: its share of the usable cores")
    add("--prefetch", metavar="N", type=_within(int, 1), default=2, help="queue depth; default: %(default)s")
    add(
        "--hw-decoder-load",
        metavar="SHARE",
        type=_within(float, 0, 1),
        help="for every DALI decoder on a GPU; default: by the card",
    )
    add("--chart", metavar="FILE.png", type=Path, help="also draw the figures (.png, .svg or .pdf)")
    add("--json", action="store_true", help="print JSON, with every turn")


def run(args: argparse.Namespace) -> int:
    from dali_foraug.analysis.display import check_chart_path

    from .chart import save_chart
    from .report import format_report

    if is_url(args.pack):
        raise UsageError("bench takes a folder. Give the one that dali-foraug stage URL prints.")
    args.pack = None if args.pack is None else Path(args.pack)
    if not args.pack and (args.originals or args.fornet):
        raise UsageError("--originals and --fornet go with a pack. Name the pack that was made from them too.")
    for name in args.only or ():
        if args.recipe not in (recipes := CONTENDERS[name].recipes):
            raise UsageError(f"{name} does only {' or '.join(recipes)}. Give that as --recipe, or leave {name} out.")
    if args.recipe in VIEWS:
        if args.model:
            raise UsageError(f"--model trains on one view, and --recipe {args.recipe} has several. Drop one of them.")
        if args.fornet:
            raise UsageError(f"--fornet is for recombining, and --recipe {args.recipe} serves originals. Drop it.")
    if args.chart:
        check_chart_path(args.chart, "bench")

    from dali_foraug._support.environment.ranks import launched_ranks

    from .bench import bench

    report = bench(args)
    if launched_ranks()[0] > 0:
        return 0  # on a non-zero status, torchrun would stop rank 0 before it had printed
    print(json.dumps(report, indent=2) if args.json else format_report(report), flush=True)
    statuses = {result["status"] for result in report["contenders"].values()}
    if args.chart and "ok" in statuses:
        save_chart(report, args.chart)
    return int("failed" in statuses or "ok" not in statuses)


def _names(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if not names or not set(names) <= CONTENDERS.keys():
        raise argparse.ArgumentTypeError(f"{text!r} is not valid: choose from {', '.join(CONTENDERS)}")
    return names


def _within(kind: type[float], low: float, high: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        value = kind(text)
        try:
            return number(low, high, whole=kind is int)("the value", value)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    parse.__name__ = kind.__name__  # for argparse's "invalid int value"
    return parse
