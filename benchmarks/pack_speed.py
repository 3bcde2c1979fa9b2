"""How fast `pack` is on ForNet's patches, and how its time and memory grow with the source.

    python -m dali_foraug.benchmarks.pack_speed speed FORNET_FOLDER IMAGEFOLDER --authors apply_patch.py
    python -m dali_foraug.benchmarks.pack_speed growth --images 6400 64000

`speed` repeats a real sample. `growth` uses tiny pictures, so that it shows the bookkeeping cost per image.
"""

import argparse
import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from .support.downloads import WRITERS, Sample, make_patch, read_samples, write_image_folder, write_patches

# A process's `ru_maxrss` would count its parent's memory at the fork.
_PRINT_PEAK = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
_PACK = f"import sys; from dali_foraug.cli import main; assert not main(['pack', *sys.argv[1:]]); {_PRINT_PEAK}"
_LIST = (
    "import sys, pathlib; from dali_foraug._packing import find_originals, find_source, make_catalogue; "
    "pairs, *photos = map(pathlib.Path, sys.argv[1:]); "
    f"make_catalogue(find_source(pairs), find_originals(*photos)); {_PRINT_PEAK}"
)


class Run(NamedTuple):
    what: str
    images: int
    seconds: float
    cpu_seconds: float  # summed over all the command's processes
    peak_mb: float  # of the main process of `pack`


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measure the speed and the memory of packing.")
    parser.add_argument("--json", action="store_true", help="print JSON")
    modes = parser.add_subparsers(dest="mode", required=True)
    speed, growth = modes.add_parser("speed"), modes.add_parser("growth")
    speed.add_argument("fornet", type=Path, help="a small sample in ForNet's folder layout")
    speed.add_argument("originals", type=Path, help="its ImageFolder")
    speed.add_argument("--authors", type=Path, metavar="FILE", help="apply_patch.py from tobna/ForAug, the peer")
    speed.add_argument("--copies", type=int, default=5, help="repeats of the sample")
    speed.add_argument("--rounds", type=int, default=3, help="turns that each takes")
    growth.add_argument("--images", type=int, nargs="+", default=[6_400, 64_000], help="one run for each")
    growth.add_argument("--layouts", nargs="+", choices=WRITERS, default=["tars"], help="of the originals")
    growth.add_argument("--list-only", action="store_true", help="stop after the listing, which takes the most memory")
    args = parser.parse_args(argv)
    runs = _speed(args) if args.mode == "speed" else _growth(args)
    if args.json:
        print(json.dumps([run._asdict() for run in runs], indent=2))
        return
    print(f"{'':32} {'images':>9} {'seconds':>8} {'CPU s':>8} {'CPU ms each':>12} {'peak MB':>8}")
    for what, images, seconds, cpu, peak in runs:
        print(f"{what:32} {images:9,} {seconds:8.1f} {cpu:8.1f} {1000 * cpu / images:12.2f} {peak:8.0f}", flush=True)


def _speed(args: argparse.Namespace) -> Iterator[Run]:
    real = read_samples(args.originals, args.fornet)
    samples = [each._replace(stem=f"{each.stem}{copy:03d}") for each in real for copy in range(args.copies)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        patches, photos = write_patches(samples, folder / "patches"), write_image_folder(samples, folder / "photos")
        for _ in range(args.rounds):
            with tempfile.TemporaryDirectory() as scratch:
                ours, theirs, loose = (Path(scratch, each) for each in ("ours", "theirs", "fornet"))
                yield _run("pack", len(samples), "-c", _PACK, patches, ours, "--originals", photos)
                if args.authors:
                    options = "-p", patches, "-in", photos, "-o", loose, "--keep"
                    yield _run("the authors' script", len(samples), args.authors, *options)
                    yield _run("pack of its output", len(samples), "-c", _PACK, loose, theirs, "--originals", photos)


def _growth(args: argparse.Namespace) -> Iterator[Run]:
    for count in args.images:
        samples = tiny_samples(count)
        with tempfile.TemporaryDirectory() as name:
            patches = write_patches(samples, Path(name, "patches"))
            for layout in args.layouts:
                with tempfile.TemporaryDirectory() as inner:
                    photos = WRITERS[layout](samples, Path(inner, "photos"))
                    labels = [photos / "labels.csv"] if layout == "flat" else []
                    words = [_LIST, patches, photos, *labels]
                    if not args.list_only:
                        words = [_PACK, patches, Path(inner, "pack"), "--originals", photos]
                        words += [f"--labels={path}" for path in labels]
                    yield _run(f"patches and {layout}", count, "-c", *words)


def tiny_samples(count: int) -> list[Sample]:
    """Makes samples with ImageNet's naming, its share of validation images and its 1,300 images a class."""
    picture, buffer = Image.radial_gradient("L").resize((8, 8)), io.BytesIO()
    picture.save(buffer, "JPEG", optimize=True)
    photo, patch = buffer.getvalue(), gzip.compress(pickle.dumps(make_patch(picture, picture, picture)), mtime=0)
    classes = [f"n{number:08d}" for number in range(max(2, count // 1330))]
    samples = []
    for number in range(count):
        name = classes[number * len(classes) // count]
        split, stem = ("train", f"{name}_{number}") if number % 26 else ("val", f"ILSVRC2012_val_{number:08d}")
        samples.append(Sample(split, name, stem, photo, patch, 0.5))
    return samples


def _run(what: str, images: int, *words: object) -> Run:
    before, start = os.times(), time.perf_counter()
    ended = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    seconds, after = time.perf_counter() - start, os.times()
    if ended.returncode:
        sys.exit(ended.stderr)
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Run(what, images, seconds, cpu, int(ended.stdout.split()[-1]) / 1000 if words[0] == "-c" else 0)


if __name__ == "__main__":
    main()
