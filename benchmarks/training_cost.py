"""Measures how much the loader slows a training step, with each decoder.

python -m dali_foraug.benchmarks.training_cost [PACK] [--model NAME] [--decoder NAME] [--json]
"""

import argparse
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice, repeat
from typing import Any

from dali_foraug import ForAugLoader
from dali_foraug._engine.decoders import DECODERS, installed_decoders
from dali_foraug._support.environment.device import choose_device
from dali_foraug.pack import Pack

from .harness.inputs import usual_batch_size
from .harness.training import check_model, training_step
from .peers.workload import RECIPE
from .support.synthetic import pack_of_at_least

_NO_LOADER = "no loader"
_TURNS, _UNTIMED_STEPS = 3, 4


def measure(pack: Pack, model: str, batch_size: int, steps: int, decoders: Sequence[str]) -> dict[str, float]:
    """Returns milliseconds per step. The baseline, with no loader, trains on one batch repeatedly."""
    device = choose_device(None)
    step = training_step(model, device, len(pack.classes))

    def milliseconds(batches: Iterator[Any]) -> float:
        for count in (_UNTIMED_STEPS, steps):
            start = time.perf_counter()
            losses = [step(*batch) for batch in islice(batches, count)]
            losses[-1].item()  # waits for the device
        return 1e3 * (time.perf_counter() - start) / steps

    with ExitStack() as stack:
        streams: dict[str, Iterator[Any]] = {}
        for decoder in decoders:
            loader = ForAugLoader(pack.path, batch_size=batch_size, recipe=RECIPE, device=device, decoder=decoder)
            streams[decoder] = chain.from_iterable(repeat(stack.enter_context(loader)))
        streams = {_NO_LOADER: repeat(next(streams[decoders[-1]])), **streams}
        turns = [{name: milliseconds(batches) for name, batches in streams.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in streams}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measures what each decoder's loader takes from a training step.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="default: the bundled photos")
    parser.add_argument("--model", default="vit_small_patch16_224", help="one of timm's (default: %(default)s)")
    parser.add_argument("--decoder", choices=DECODERS, help="default: all that are installed")
    parser.add_argument("--batch-size", type=int, help="default: 256 on a GPU, 64 on the CPU")
    parser.add_argument("--steps", type=int, default=20, help="in each of three turns (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    check_model(args.model)
    batch_size = args.batch_size or usual_batch_size(str(choose_device(None)))
    decoders = [args.decoder] if args.decoder else installed_decoders()
    with pack_of_at_least(args.pack, 8 * batch_size) as path:
        figures = measure(Pack(path), args.model, batch_size, args.steps, decoders)
    lines = (f"{name:12}{each:8.1f} ms a step {each / figures[_NO_LOADER] - 1:+7.1%}" for name, each in figures.items())
    print(json.dumps(figures, indent=2) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
