"""`dali-foraug compare`: whether ForAug helps on a pack, and which classes it hurts."""

import argparse
from pathlib import Path
from typing import Any

from .._engine.decoders import DECODERS, DEFAULT_DECODER_HELP
from ..errors import UsageError, require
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
    add("--model", default="resnet18.a1_in1k", metavar="NAME", help="a timm model (%(default)s)")
    add("--from-scratch", action="store_true", help="start from random weights, in place of fine-tuning")
    add("--epochs", type=int, default=10, metavar="N", help="of each run (%(default)s)")
    add("--seeds", type=int, default=5, metavar="N", help="runs of each side; a rerun may add more (%(default)s)")
    add_set_argument(parser)
    add(
        "--sweep",
        action="append",
        metavar="FIELD=A,B,...",
        help="compare values of a field with the first, such as crop_scale=1,0.4,0.08 for the crop's least area",
    )
    add = parser.add_argument_group("running").add_argument
    add("--batch-size", type=int, metavar="N", help="default: 32")
    add("--lr", type=float, metavar="RATE", help="AdamW's peak (0.0002, or 0.002 from scratch)")
    add("--device", help="cpu, cuda or cuda:N (this rank's GPU, if there is one)")
    add("--decoder", choices=DECODERS, help=DEFAULT_DECODER_HELP)
    add_shard_argument(add)


def run(args: argparse.Namespace) -> None:
    changes, sweep = read_changes(args), args.sweep and _read_sweep(*args.sweep)
    pack = open_pack(args)
    for module in "timm", "scipy", "matplotlib":  # fail now, not after the training
        require(module, "analysis")

    import torch

    from .._support.environment.device import choose_device
    from .._support.environment.ranks import find_shard
    from .._support.environment.resources import limit_torch_threads
    from ..analysis.comparison.arms import Sweep
    from ..analysis.comparison.runner import run_study
    from ..analysis.comparison.study import design_study

    shard, device = find_shard(given_shard(args)), choose_device(args.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    limit_torch_threads()
    study = design_study(
        pack,
        device,
        model=args.model,
        from_scratch=args.from_scratch,
        epochs=args.epochs,
        seeds=args.seeds,
        changes=changes,
        sweep=Sweep(*sweep) if sweep else None,
        batch_size=args.batch_size,
        learning_rate=args.lr,
        decoder=args.decoder,
    )
    run_study(study, args.output, device, shard)


def _read_sweep(text: str, *others: str) -> tuple[str, list[Any]]:
    if others:
        raise UsageError("--sweep is given twice. Sweep one field at a time, each into a folder of its own.")
    name, listed = split_field("--sweep", text)
    values = read_value(f"[{listed}]")
    if not isinstance(values, list):  # the list has unquoted words, so it is not a Python literal
        values = [read_value(each.strip()) for each in listed.split(",") if each.strip()]
    if len(values) < 2:
        raise UsageError(f"--sweep {text}: give two or more values with commas between them, the baseline first.")
    return name, values
