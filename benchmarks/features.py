"""Measures each feature's rate, as a share of the plain built-in loader's in the same run.

python -m dali_foraug.benchmarks.features [PACK] [--device NAME] [--batch-size N] [--image-size N] [--json]
"""

import argparse
import json
import statistics
from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def

from dali_foraug import ForAugLoader, Recipe
from dali_foraug import fn as foraug
from dali_foraug._support.environment.device import choose_device
from dali_foraug._support.environment.resources import default_threads

from .harness.turns import take_turn
from .peers.dali import batches_of, normalised
from .peers.workload import RECIPE, Stream
from .support.synthetic import pack_of_at_least

PLAIN = "the plain built-in loader"
_PREFETCHED_BATCHES = 8  # more than any queue holds, so that no turn counts work done before it


def _loader_options(recipe: Recipe) -> dict[str, dict[str, Any]]:
    return {
        PLAIN: {},
        "the default loader": {"decoder": None},
        "DALI's decoder": {"decoder": "dali"},
        "mixup and CutMix": {"recipe": replace(recipe, mixup=0.8, cutmix=1.0)},
        "a transform that does nothing": {"transform": lambda images: images},
        "masks and boxes": {"outputs": ("images", "labels", "masks", "boxes")},
        "batches of 2": {"batch_size": 2},
    }


def _from_reader(pack: Path, recipe: Recipe, device: str) -> tuple[Any, Any]:
    images, labels = foraug.reader(pack, recipe=recipe, decoder="builtin", device=device)
    return normalised(foraug.augment(images, recipe=recipe)), labels


def _from_pairs(pack: Path, recipe: Recipe, device: str) -> tuple[Any, Any]:
    objects, backgrounds, ratio, background_ratio, labels = foraug.pairs(pack, recipe=RECIPE, device=device)
    images = foraug.recombine(objects, backgrounds, foreground_ratio=ratio, background_ratio=background_ratio)
    return normalised(foraug.augment(fn.random_resized_crop(images, size=recipe.output_size), recipe=recipe)), labels


def _images_per_second(batches: Generator[Any, None, None], seconds: float, device: torch.device) -> float:
    synchronise = torch.cuda.current_stream(device).synchronize if device.type == "cuda" else lambda: None
    timing = take_turn(Stream(batches, files=tuple, backlog=_PREFETCHED_BATCHES), seconds, synchronise=synchronise)
    return timing.images / timing.seconds


def _batches_from(loader: ForAugLoader) -> Generator[Any, None, None]:
    while True:
        for images, labels, *_ in loader:
            yield images, labels


def measure(
    pack: Path, recipe: Recipe, device: torch.device, batch_size: int, turns: int, seconds: float
) -> dict[str, dict[str, float]]:
    """The features take turns, and each figure is the median over those."""
    streams: dict[str, Generator[Any, None, None]] = {}
    with ExitStack() as stack:
        common: dict[str, Any] = {"batch_size": batch_size, "recipe": recipe, "device": device, "decoder": "builtin"}
        for name, options in _loader_options(recipe).items():
            streams[name] = _batches_from(stack.enter_context(ForAugLoader(pack, **common | options)))
        for name, graph in ("fn.reader and fn.augment", _from_reader), ("fn.pairs and fn.recombine", _from_pairs):
            define = pipeline_def(graph, batch_size=batch_size, num_threads=default_threads(), device_id=device.index)
            streams[name] = batches_of(define(pack, recipe, "cpu" if device.type == "cpu" else "gpu"))
        rates = [
            {name: _images_per_second(each, seconds, device) for name, each in streams.items()} for _ in range(turns)
        ]
    return {
        name: {
            "images_per_second": statistics.median(turn[name] for turn in rates),
            "share": statistics.median(turn[name] / turn[PLAIN] for turn in rates),
        }
        for name in streams
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measures each feature's rate against the plain built-in loader's.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="default: the bundled photos")
    parser.add_argument("--device", default="cpu", help="cpu or cuda (default: %(default)s)")
    parser.add_argument("--batch-size", type=int, default=60, help="default: %(default)s")
    parser.add_argument("--image-size", type=int, default=224, help="default: %(default)s")
    parser.add_argument("--turns", type=int, default=7, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    with pack_of_at_least(args.pack, 8 * args.batch_size) as pack:
        recipe = replace(RECIPE, image_size=args.image_size)
        figures = measure(pack, recipe, choose_device(args.device), args.batch_size, args.turns, args.seconds)
    lines = (
        f"{name:32}{each['images_per_second']:8,.0f} images/s{each['share']:7.2f}" for name, each in figures.items()
    )
    print(json.dumps(figures, indent=2) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
