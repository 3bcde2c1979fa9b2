"""`dali-foraug preview`: draws a grid of a recipe's samples."""

import argparse
import math
from dataclasses import replace

from .._engine.decoders import DECODERS, DEFAULT_DECODER_HELP
from .._engine.plan.sharing import SHARES
from .._support.checks import number
from ..errors import UsageError
from ..recipe import recipe_or_default
from ..views import dino, simclr
from .arguments import add_pack_argument, add_set_argument, open_pack, read_changes

_MAX_TILES = 600
_VIEWS = {"dino": dino, "simclr": simclr}
_NO_COLOUR_STEPS = {"auto_augment": None, "three_augment": False} | dict.fromkeys(
    ("color_jitter", "color_jitter_prob", "grayscale_prob", "gaussian_blur_prob", "solarize_prob", "erase"), 0.0
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pack_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE.png", default="preview.png", help="default: %(default)s")
    add_set_argument(parser)
    parser.add_argument("--plain", action="store_true", help="no colour steps or erasing, and each photo's name")
    parser.add_argument("--views", choices=_VIEWS, help="a sample's views side by side; --set goes to each")
    parser.add_argument("--views-share", choices=SHARES, help="as the loader's (default: image)")
    parser.add_argument(
        "--split", default="train", help="without --views, any but train starts from the evaluation recipe"
    )
    parser.add_argument(
        "--count", type=int, help=f"how many samples, in at most {_MAX_TILES} tiles (default: 24, or 6 with --views)"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epoch", type=int, default=0, help="where in the schedule of originals (default: 0)")
    parser.add_argument("--epochs", type=int, default=300, help="the schedule's length (default: 300)")
    parser.add_argument("--decoder", choices=DECODERS, help=DEFAULT_DECODER_HELP)


def run(args: argparse.Namespace) -> None:
    changes = read_changes(args)
    if args.views_share and not args.views:
        raise UsageError("--views-share needs --views. Give that too, or drop it.")
    if args.plain:
        if undone := [name for name in changes if name in _NO_COLOUR_STEPS and changes[name]]:
            raise UsageError(f"--plain turns {undone[0]} off, and --set turns it on. Drop one of them.")
        changes = _NO_COLOUR_STEPS | changes
    starts = _VIEWS[args.views]() if args.views else [recipe_or_default(None, args.split == "train")]
    recipes = [replace(each, **changes) for each in starts]
    count = (6 if args.views else 24) if args.count is None else args.count
    count = number(1, _MAX_TILES // len(recipes), whole=True)("--count", count)
    epoch = number(0, math.inf, whole=True)("--epoch", args.epoch)

    pack = open_pack(args)
    pack.stage(args.split, in_job=False)
    # A pack made from ForNet's files alone has no originals, and should preview without extra options.
    if "original_prob" not in changes and not pack.split(args.split).index["original"]["size"].any():
        recipes = [replace(each, original_prob=0.0) for each in recipes]

    from ..analysis.sample_grid import captioned, write_grid

    options = {name: getattr(args, name) for name in ("split", "seed", "epochs", "decoder")}
    options |= {"views": recipes, "views_share": args.views_share or "image"} if args.views else {"recipe": recipes[0]}
    tiles = captioned(pack, count=count, epoch=epoch, with_names=args.plain, **options)
    write_grid(tiles, args.output, len(recipes))
    print(f"Wrote {args.output}")
