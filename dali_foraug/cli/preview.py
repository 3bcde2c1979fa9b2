"""dali-foraug preview"""

import argparse
import ast
import math
from dataclasses import fields, replace
from typing import Any

from ..checks import number
from ..decoders import DECODERS
from ..errors import UsageError
from ..recipe import Recipe, recipe_or_default
from .pack_argument import add_pack_argument, open_pack

_MAX_SAMPLES = 600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pack_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE.png", default="preview.png", help="default: %(default)s")
    parser.add_argument(
        "--set",
        metavar="FIELD=VALUE",
        action="append",
        default=[],
        help="a field of the recipe, such as bates=-2, order=crop-paste or crop_scale=0.5,1; may be repeated",
    )
    parser.add_argument("--split", default="train", help="any but train starts from the evaluation recipe")
    parser.add_argument("--count", type=int, default=24, help=f"how many samples, at most {_MAX_SAMPLES} (default: 24)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epoch", type=int, default=0, help="where in the schedule of originals (default: 0)")
    parser.add_argument("--epochs", type=int, default=300, help="the schedule's length (default: 300)")
    parser.add_argument("--decoder", choices=DECODERS, help="default: dali where it is installed")


def run(args: argparse.Namespace) -> None:
    changes = dict(map(_setting, args.set))
    recipe = replace(recipe_or_default(None, args.split == "train"), **changes)
    count = number(1, _MAX_SAMPLES, whole=True)("--count", args.count)
    epoch = number(0, math.inf, whole=True)("--epoch", args.epoch)

    pack = open_pack(args)
    pack.stage(args.split, in_job=False)
    # So that the command works as it is on a pack of ForNet's files alone.
    if "original_prob" not in changes and not pack.split(args.split).index["original"]["size"].any():
        recipe = replace(recipe, original_prob=0.0)

    from .grid import captioned, write_grid

    options = {name: getattr(args, name) for name in ("split", "seed", "epochs", "decoder")}
    tiles = captioned(pack, recipe, count=count, epoch=epoch, **options)
    write_grid(tiles, args.output)
    print(f"Wrote {args.output}")


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    name, names = name.lower().replace("-", "_"), [each.name for each in fields(Recipe)]
    if not equals or name not in names:
        raise UsageError(f"--set {text}: give FIELD=VALUE, where FIELD is one of {', '.join(names)}.")
    try:
        return name, ast.literal_eval(value.capitalize() if value.isalpha() else value)
    except (ValueError, SyntaxError):
        return name, value.lower()
