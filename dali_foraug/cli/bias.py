"""`dali-foraug bias`: how one or more timm models depend on background, position and size."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._engine.decoders import DECODERS, DEFAULT_DECODER_HELP
from ..errors import UsageError
from .arguments import add_pack_argument, open_pack

if TYPE_CHECKING:
    import torch


class _AddCheckpoint(argparse.Action):
    """Attaches the checkpoint to the preceding --model. A further checkpoint adds another copy of that model."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, path: Any, option: str | None = None) -> None:
        if not namespace.models:
            parser.error("put --checkpoint after the --model that it belongs to")
        name, earlier = namespace.models[-1]
        if earlier is None:
            namespace.models.pop()
        namespace.models.append((name, path))


def _image_size(text: str) -> int | tuple[int, int]:
    height, by, width = text.lower().replace("×", "x").partition("x")
    try:
        return (int(height), int(width)) if by else int(height)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 224 or 256x192") from None


def _lines(path: str) -> list[str]:
    try:
        return [line.strip() for line in Path(path).read_text("utf-8-sig").rstrip().splitlines()]
    except (OSError, UnicodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as text: {error}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_pack_argument(parser)
    add(
        "--model",
        dest="models",
        action="append",
        type=lambda name: (name, None),
        required=True,
        metavar="NAME",
        help="a timm model's name, or local-dir:FOLDER; repeat it to compare several",
    )
    add("--checkpoint", action=_AddCheckpoint, type=Path, metavar="FILE", help="weights for the --model before it")
    add("--plot", type=Path, default="bias.png", metavar="FILE", help="the figure (default: %(default)s)")
    add("--examples", type=Path, metavar="FILE", help="also draw six composites with their heat maps, for each model")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--device", choices=["cpu", "cuda"], help="default: cuda if there is a GPU")

    # These options are passed to measure_bias, which defines their defaults.
    add = parser.add_argument_group("measurement", argument_default=argparse.SUPPRESS).add_argument
    own = "default: what the model records"
    options = [
        add("--split", help="default: val"),
        add("--measures", nargs="+", choices=["background", "focus", "centre", "size"], help="default: all"),
        add("--head", choices=["imagenet", "pack", "timm"], help="the outputs of a model that does not record them"),
        add("--label-names", type=_lines, metavar="FILE", help="the class of each output, one on a line"),
        add("--category", metavar="WORD", help="what every class is a kind of, to match its name to ImageNet's"),
        add(
            "--image-size",
            type=_image_size,
            metavar="PIXELS",
            help=f"such as 224, or 256x192 for height and width ({own})",
        ),
        add("--mean", type=float, nargs=3, metavar=("R", "G", "B"), help=own),
        add("--std", type=float, nargs=3, metavar=("R", "G", "B"), help=own),
        add("--size-factors", type=float, nargs="+", metavar="F", help="default: 0.1 0.25 0.5 2 3"),
        add(
            "--focus-methods",
            nargs="+",
            choices=["grad-cam", "grad-cam++", "integrated-gradients"],
            help="default: all",
        ),
        add("--layer", metavar="NAME", help="the module that Grad-CAM reads (default: the last feature map)"),
        add("--ig-images", type=int, metavar="N", help="images for Integrated Gradients (default: 1000)"),
        add("--ig-steps", type=int, metavar="N", help="steps of Integrated Gradients (default: 32)"),
        add("--limit", type=int, metavar="N", help="a quick look: only N images, spread over the classes"),
        add(
            "--draws",
            type=int,
            metavar="N",
            default=None,
            help="composites of each image (default: 1, or up to 8 for 100 images or fewer)",
        ),
        add("--seed", type=int, help="default: 0"),
        add("--batch-size", type=int, metavar="N", help="per rank (default: 32)"),
        add("--decoder", choices=DECODERS, help=DEFAULT_DECODER_HELP),
    ]
    parser.set_defaults(option_names=[option.dest for option in options])


def run(args: argparse.Namespace) -> None:
    from ..analysis.bias.loading import load_model
    from ..analysis.bias.measure import measure_bias
    from ..analysis.bias.report import format_bias
    from ..analysis.display import check_chart_path
    from ..analysis.figures import plot_bias

    options = {name: getattr(args, name) for name in args.option_names if name in args}
    check_chart_path(args.plot, "analysis")
    entries = list(dict.fromkeys(args.models))
    pictures = [args.examples] * len(entries)
    if args.examples:
        check_chart_path(args.examples, "analysis")
        if len(entries) > 1:
            pictures = [path.with_stem(f"{path.stem}-{number}") for number, path in enumerate(pictures, 1)]
        if args.plot.resolve() in map(Path.resolve, pictures):
            raise UsageError(f"--plot and --examples would both write {args.plot}. Give each a file of its own.")
    pack = open_pack(args)  # a mistyped path fails before any download
    # Load every model first, so that a bad checkpoint fails before any slow measurement.
    models = [load_model(name, checkpoint, len(pack.classes), options) for name, checkpoint in entries]
    pack.stage(options.get("split", "val"), in_job=False)  # first, or a process group could time out
    reports = {}
    with _rank(args.device) as (rank, device):
        try:
            for name, (model, settings), picture in zip(_titles(entries), models, pictures, strict=True):
                reports[name] = measure_bias(_placed(model, device), pack, examples=picture, **settings)
                model.cpu()
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from error
        finally:
            if reports and not rank:  # print the finished reports even if a later model fails
                as_json = {"models": {name: asdict(report) for name, report in reports.items()}}
                print(json.dumps(as_json, indent=2, allow_nan=False) if args.json else format_bias(reports))
                plot_bias(reports, args.plot)
                if not args.json:
                    print(f"Wrote {', '.join(str(path) for path in [args.plot, *pictures[: len(reports)]] if path)}.")


def _titles(entries: list[tuple[str, Path | None]]) -> list[str]:
    """Names each column by its model and its checkpoint's stem, or by its folder, unless two would be the same."""
    from ..analysis.display import short_names

    stems = iter(short_names([str(checkpoint) for _, checkpoint in entries if checkpoint]))
    full = [f"{name} {next(stems)}" if checkpoint else name for name, checkpoint in entries]
    short = [Path(name.removeprefix("local-dir:")).name if name.startswith("local-dir:") else name for name in full]
    return [brief if brief and short.count(brief) == 1 else name for brief, name in zip(short, full, strict=True)]


def _placed(model: Any, device: "torch.device") -> "torch.nn.Module":
    import torch

    return model.to(device, memory_format=torch.channels_last)


@contextmanager
def _rank(kind: str | None) -> Iterator[tuple[int, "torch.device"]]:
    """This process's rank and device, inside a process group if torchrun started it."""
    import torch
    import torch.distributed as dist

    from .._support.environment.device import choose_device
    from .._support.environment.ranks import launched_ranks
    from .._support.environment.resources import limit_torch_threads

    device = choose_device(kind)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    limit_torch_threads()
    if launched_ranks()[1] == 1:
        yield 0, device
        return
    dist.init_process_group("gloo")  # the ranks exchange only a few scores per image
    try:
        yield dist.get_rank(), device
    finally:
        dist.destroy_process_group()
