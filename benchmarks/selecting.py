"""Measures what `classes`, `subset` and `weights` cost: at the start, and in every batch.

python -m dali_foraug.benchmarks.selecting [PACK] [--json]
"""

import argparse
import json
import time
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.pack import Pack
from dali_foraug.plan.planner import Planner
from dali_foraug.plan.selection import Selection

from .support.synthetic import pack_of_at_least

_BATCH, _STEPS_PER_TURN = 64, 16


def measure(path: Path, turns: int) -> dict[str, dict[str, float]]:
    pack = Pack(path)
    pack.split = cache(pack.split)  # type: ignore[method-assign]  # checking the index takes the same time for all
    images, random = pack.split("train").num_images, np.random.default_rng(0)
    selections: dict[str, dict[str, Any]] = {
        "everything": {},
        "a tenth of the classes": {"classes": pack.classes[::10]},
        "a shuffled 90%": {"subset": random.permutation(images)[: images * 9 // 10]},
        "balanced": {"weights": "balanced"},
        "a weight for each": {"weights": random.random(images)},
    }
    figures, streams = {}, {}
    for name, selection in selections.items():
        start = time.perf_counter()
        Planner(Selection(pack, "train", **selection), Recipe(), seed=0, epochs=1, training=True)
        figures[name] = {"selecting and listing backgrounds, s": time.perf_counter() - start}
        streams[name] = iter(ForAugLoader(path, batch_size=_BATCH, epochs=1, decoder="builtin", **selection))

    # In turns, so that a change in the machine's load reaches all alike.
    seconds: dict[str, list[float]] = {name: [] for name in streams}
    for _ in range(turns):
        for name, stream in streams.items():
            start = time.perf_counter()
            for _ in islice(stream, _STEPS_PER_TURN):
                pass
            seconds[name].append(time.perf_counter() - start)
    for name, each in seconds.items():
        figures[name]["rate, against everything"] = median(np.divide(seconds["everything"], each))
    return figures


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measures the cost of choosing images, on a huge index.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="whose images to repeat (default: the bundled photos)")
    parser.add_argument("--images", type=int, default=12_811_670, help="the index's size (default: ten ImageNets)")
    parser.add_argument("--turns", type=int, default=15, help=f"of {_STEPS_PER_TURN} batches (default: 15)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    with pack_of_at_least(args.pack, args.images) as pack:
        figures = measure(pack, args.turns)
    lines = (f"{row:24}" + "   ".join(f"{k}: {v:.2f}" for k, v in values.items()) for row, values in figures.items())
    print(json.dumps(figures, indent=2) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
