"""`dali-foraug compare`: whether ForAug helps on a pack, and which classes it hurts."""

import argparse
from pathlib import Path
from typing import Any

from .._engine.decoders import DECODERS, DEFAULT_DECODER_HELP
from ..analysis.comparison import DEFAULT_MODEL, DEFAULT_SEEDS
from ..errors import UsageError
from .arguments import (
    add_pack_argument,
    add_set_argument,
    add_shard_argument,
    given_shard,
    open_pack,
    read_changes,
    read_value,
    split_field,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_pack_argument(parser)
    add("-o", "--output", type=Path, default="results", metavar="DIR", help="a rerun goes on from it (%(default)s)")
    add("--model", default=DEFAULT_MODEL, metavar="NAME", help="a timm model (%(default)s)")
    add("--from-scratch", action="store_true", help="start from random weights, in place of fine-tuning")
    add("--epochs", type=int, metavar="N", help="of each run (default: enough to converge, by the number of photos)")
    add("--seeds", type=int, metavar="N", help=f"runs a side; a rerun may add more ({DEFAULT_SEEDS})")
    add("--groups", type=Path, metavar="FILE", help="a labels file with a group column, for each group's accuracy")
    add_set_argument(parser)
    add(
        "--sweep",
        action="append",
        metavar="FIELD=A,B,...",
        help="compare values of a field with the first, such as crop_scale=1,0.4,0.08 for the crop's least area",
    )
    add = parser.add_argument_group("running").add_argument
    add("--batch-size", type=int, metavar="N", help="default: 16 to 128, by the number of photos")
    add("--lr", type=float, metavar="RATE", help="AdamW's peak (0.0002, or 0.002 from scratch)")
    add("--device", help="cpu, cuda or cuda:N (this rank's GPU, if there is one)")
    add("--decoder", choices=DECODERS, help=DEFAULT_DECODER_HELP)
    add_shard_argument(add)


def run(args: argparse.Namespace) -> None:
    changes, sweep = read_changes(args), args.sweep and _read_sweep(*args.sweep)
    pack = open_pack(args)

    import torch

    from .._support.environment.device import choose_device
    from .._support.environment.resources import limit_torch_threads
    from ..analysis.comparison.entry import compare

    if (device := choose_device(args.device)).type == "cuda":
        torch.cuda.set_device(device)
    limit_torch_threads()
    names = "model", "from_scratch", "epochs", "seeds", "groups", "batch_size", "lr", "decoder"
    options = {name: getattr(args, name) for name in names}
    if report := compare(pack, args.output, sweep=sweep, device=device, shard=given_shard(args), **options, **changes):
        print(f"\n{report}", flush=True)


def _read_sweep(text: str, *others: str) -> dict[str, list[Any]]:
    if others:
        raise UsageError("--sweep is given twice. Sweep one field at a time, each into a folder of its own.")
    name, listed = split_field("--sweep", text)
    values = read_value(f"[{listed}]")
    if not isinstance(values, list):  # the list has unquoted words, so it is not a Python literal
        values = [read_value(each.strip()) for each in listed.split(",") if each.strip()]
    if len(values) < 2:
        raise UsageError(f"--sweep {text}: give two or more values with commas between them, the baseline first.")
    return {name: values}
