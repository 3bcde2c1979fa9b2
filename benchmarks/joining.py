"""Measures what several packs and `backgrounds=` cost against one pack: at the start, and in every batch.

python -m dali_foraug.benchmarks.joining [PACK] [--json]
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.demo import demo_pack
from dali_foraug.pack import Pack, write_pack

from .support.synthetic import inflate_pack

_BATCH, _STEPS_PER_TURN, _OPENINGS = 64, 16, 3
_CLOCKS = {"by the clock": time.perf_counter, "by CPU time": time.process_time}

_loader = partial(ForAugLoader, batch_size=_BATCH, recipe=Recipe(original_prob=0), device="cpu", decoder="builtin")


def backgrounds_as_photos(pack: Pack, folder: Path) -> Pack:
    """A pack of photos that take as long to decode as the pack's own backgrounds, since they are those."""
    split, scenes = pack.split("train"), folder / "photos" / "scenes"
    scenes.mkdir(parents=True)
    rows = split.index[: min(split.num_images, 10_000)]
    for row in np.flatnonzero((rows["background"]["size"] > 0) & (rows["ratio"] < Recipe().max_infill)):
        (scenes / f"{row}.jpg").write_bytes(split.read(int(row), "background"))
    return write_pack(scenes.parent, folder / "photos.pack", workers=1)


def seconds_in_turns(works: Mapping[str, Callable[[], object]], turns: int) -> dict[str, NDArray[np.float64]]:
    """Each work's total by each clock. In turns, so that a change in the machine's load reaches all alike."""
    seconds = {name: np.zeros(len(_CLOCKS)) for name in works}
    for _ in range(turns):
        for name, work in works.items():
            seconds[name] -= [clock() for clock in _CLOCKS.values()]
            work()
            seconds[name] += [clock() for clock in _CLOCKS.values()]
    return seconds


def measure(packs: list[Path], photos: Path, turns: int) -> dict[str, dict[str, float]]:
    def open_each(*arguments: Any) -> None:
        for pack in arguments:
            _loader(pack).close()

    openings = {"each in turn": partial(open_each, *packs), "all as one": partial(open_each, packs)}
    figures = {f"opening {name}, s": each / _OPENINGS for name, each in seconds_in_turns(openings, _OPENINGS).items()}

    arguments: dict[str, dict[str, Any]] = {
        "one pack": {"pack": packs[0]},
        f"{len(packs)} packs": {"pack": packs},
        "backgrounds=": {"pack": packs[0], "backgrounds": photos},
    }
    with ExitStack() as stack:
        streams = {name: iter(stack.enter_context(_loader(**each))) for name, each in arguments.items()}
        works = {name: partial(_serve_a_turn, stream) for name, stream in streams.items()}
        seconds_in_turns(works, 1)  # starts the threads
        seconds = seconds_in_turns(works, turns)
    one = seconds.pop("one pack")
    figures |= {f"rate of {name}, against one pack": one / each for name, each in seconds.items()}
    return {name: dict(zip(_CLOCKS, each.tolist(), strict=True)) for name, each in figures.items()}


def _serve_a_turn(batches: Iterator[Any]) -> None:
    for _ in islice(batches, _STEPS_PER_TURN):
        pass


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measures the cost of several packs and of backgrounds=.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="whose images to repeat (default: the bundled photos)")
    parser.add_argument("--packs", type=int, default=10, help="how many to join (default: 10)")
    parser.add_argument("--images", type=int, default=1_281_167, help="in each pack (default: ImageNet's)")
    # The loader plans 128 steps at once, so a multiple of 8 turns gives each loader the same share of planning.
    parser.add_argument("--turns", type=int, default=24, help=f"of {_STEPS_PER_TURN} batches (default: 24)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    with nullcontext(args.pack) if args.pack else demo_pack() as small, TemporaryDirectory() as name:
        folder = Path(name)
        # Each has one image more than the last, or they would be refused as the same pack.
        packs = [inflate_pack(small, folder / str(each), args.images + each).path for each in range(args.packs)]
        photos = inflate_pack(backgrounds_as_photos(Pack(small), folder), folder / "backgrounds", args.images)
        figures = measure(packs, photos.path, args.turns)
    lines = (f"{row:42}" + "   ".join(f"{k}: {v:.2f}" for k, v in values.items()) for row, values in figures.items())
    print(json.dumps(figures, indent=2) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
