"""`dali-foraug class-effects`: which classes an augmentation harms or helps."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("without", type=Path, metavar="WITHOUT.csv", help="runs without the augmentation: columns run, class, accuracy")
    add("augmented", type=Path, nargs="+", metavar="WITH.csv", help="runs with it; several files, weakest first, sweep")
    add("--alpha", type=float, default=0.05, help="false discovery rate, in all (default: %(default)s)")
    add("--top", type=int, default=10, metavar="N", help="classes to print in each list (default: %(default)s)")
    add("--csv", type=Path, default="class-effects.csv", metavar="FILE", help="all results (default: %(default)s)")
    add("--plot", type=Path, default="class-effects.png", metavar="FILE", help="the figure (default: %(default)s)")
    add("--json", action="store_true", help="print JSON in place of the table")
    add = parser.add_argument_group(
        "policy", "Name one override to write only that; by default both are written, as 1 and 0.5."
    ).add_argument
    add("--policy", type=Path, metavar="FILE", help="write Recipe's per_class for the classes harmed in the last file")
    add("--original-prob", type=float, metavar="P", help="how often those classes are served as originals")
    add("--min-crop", type=float, metavar="AREA", help="the smallest share of the image that their crops keep")


def run(args: argparse.Namespace) -> None:
    from ..analysis.display import check_chart_path
    from ..analysis.effects.report import format_effects, write_effects, write_policy
    from ..analysis.effects.runs import holds_runs
    from ..analysis.effects.significance import class_effects
    from ..analysis.figures import plot_effects

    overrides = _overrides(args)
    if args.top < 1:
        raise UsageError(f"--top is {args.top}. Give 1 or more.")
    outputs = [path for path in (args.csv, args.plot, args.policy) if path]
    taken = {path.resolve() for path in (args.without, *args.augmented)}
    for path in outputs:
        if path.resolve() in taken or holds_runs(path):
            raise UsageError(f"{path} would be overwritten. Give --csv, --plot and --policy files of their own.")
        taken.add(path.resolve())
    comparisons = class_effects(args.without, *args.augmented, alpha=args.alpha)
    last = comparisons[-1]
    if args.policy and len(last.named("untested")) == len(last.classes):
        raise UsageError(f"a policy needs two or more runs in both {last.baseline} and {last.file}. Add runs.")

    check_chart_path(args.plot, "analysis")
    for path in outputs:
        path.parent.mkdir(parents=True, exist_ok=True)
    write_effects(comparisons, args.csv)
    plot_effects(comparisons, args.plot)
    written = f"Wrote {args.csv} and {args.plot}."
    if args.policy:
        policy = dict.fromkeys(sorted(last.named("harmed")), overrides)
        write_policy(policy, args.policy)
        written += f" Classes overridden in {args.policy}: {len(policy)}."
    if args.json:
        print(json.dumps({"comparisons": [asdict(each) for each in comparisons]}, indent=2, allow_nan=False))
    else:
        print(f"{format_effects(comparisons, args.top)}\n\n{written}")


def _overrides(args: argparse.Namespace) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    if args.original_prob is not None:
        if not 0 <= args.original_prob <= 1:
            raise UsageError(f"--original-prob is {args.original_prob}. Give a probability from 0 to 1.")
        overrides["original_prob"] = args.original_prob
    if args.min_crop is not None:
        if not 0 < args.min_crop <= 1:
            raise UsageError(f"--min-crop is {args.min_crop}. Give a share of the area above 0 and at most 1.")
        overrides["crop_scale"] = [args.min_crop, 1.0]
    if overrides and not args.policy:
        raise UsageError("--original-prob and --min-crop shape a policy. Add --policy FILE.")
    return overrides or {"original_prob": 1.0, "crop_scale": [0.5, 1.0]}
