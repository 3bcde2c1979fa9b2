"""`dali-foraug preview`: draws a grid of a recipe's samples."""

import argparse

from .._engine.decoders import DECODERS, DEFAULT_DECODER_HELP
from .._engine.plan.sharing import SHARES
from ..analysis.preview import MAX_TILES, VIEWS, preview
from .arguments import add_pack_argument, add_set_argument, read_changes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_pack_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE.png", default="preview.png", help="default: %(default)s")
    add_set_argument(parser)
    parser.add_argument("--plain", action="store_true", help="no colour steps or erasing, and each photo's name")
    parser.add_argument("--views", choices=VIEWS, help="a sample's views side by side; --set goes to each")
    parser.add_argument("--views-share", choices=SHARES, help="as the loader's (default: image)")
    parser.add_argument(
        "--split", default="train", help="without --views, any but train starts from the evaluation recipe"
    )
    parser.add_argument(
        "--count", type=int, help=f"how many samples, in at most {MAX_TILES} tiles (default: 24, or 6 with --views)"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epoch", type=int, default=0, help="where in the schedule of originals (default: 0)")
    parser.add_argument("--epochs", type=int, default=300, help="the schedule's length (default: 300)")
    parser.add_argument("--decoder", choices=DECODERS, help=DEFAULT_DECODER_HELP)


def run(args: argparse.Namespace) -> None:
    options = {name: value for name, value in vars(args).items() if name not in ("set", "run_command")}
    preview(**options, **read_changes(args))
    print(f"Wrote {args.output}")
