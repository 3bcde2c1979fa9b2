"""How fast `pack` is, and how its time and memory grow with the source.

    python -m dali_foraug.benchmarks.pack_speed FORNET_FOLDER IMAGEFOLDER --copies 4 16

The train split is repeated through links. The peer is a Pillow loop that only decodes the same files.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from PIL import Image

from dali_foraug.pack import write_pack


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the speed and the memory of packing.")
    parser.add_argument("source", type=Path, help="a small sample in ForNet's folder layout")
    parser.add_argument("originals", type=Path, help="its ImageFolder")
    parser.add_argument("--copies", type=int, nargs="+", default=[4, 16], help="repeats of the sample, one run each")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    trees = {
        "source/foregrounds": args.source / "train/foregrounds",
        "source/backgrounds": args.source / "train/backgrounds",
        "originals": args.originals / "train",
    }
    peer_rate = _decode_rate(trees)
    runs = []
    for copies in args.copies:
        for workers in sorted({1, len(os.sched_getaffinity(0))}):
            # A process for each run, so that each has its own peak of memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                runs.append(process.submit(_measure, trees, copies, workers).result())
    if args.json:
        print(json.dumps({"pillow_decode_pairs_per_s": peer_rate, "runs": runs}, indent=2))
        return
    print(f"Pillow, decoding only, one core: {peer_rate:.0f} pairs/s")
    print(f"{'pairs':>8} {'cores':>6} {'seconds':>8} {'pairs/s per core':>17} {'of Pillow':>10} {'peak MB':>8}")
    for run in runs:
        rate = run["pairs"] / run["seconds"] / run["cores"]
        print(
            f"{run['pairs']:8,} {run['cores']:6} {run['seconds']:8.1f} {rate:17.0f} {rate / peer_rate:10.2f} "
            f"{run['peak_mb']:8.0f}"
        )


def _decode_rate(trees: dict[str, Path]) -> float:
    files = {name: sorted(tree.glob("*/*")) for name, tree in trees.items()}
    seconds = []
    for _ in range(2):  # the first round fills the page cache
        start = time.perf_counter()
        for path in (path for paths in files.values() for path in paths):
            with Image.open(path) as image:
                image.load()
        seconds.append(time.perf_counter() - start)
    return len(files["source/foregrounds"]) / seconds[-1]


def _measure(trees: dict[str, Path], copies: int, workers: int) -> dict[str, float]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:workers])  # the writing process shares the workers' cores
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for link, tree in trees.items():
            (folder / link).mkdir(parents=True)
            for class_folder in tree.iterdir():
                for copy in range(copies):
                    (folder / link / f"{class_folder.name}-{copy}").symlink_to(class_folder.resolve())
        start = time.perf_counter()
        pack = write_pack(folder / "source", folder / "pack", originals=folder / "originals", workers=workers)
        seconds = time.perf_counter() - start
        pairs = pack.split("train").counts["foreground"]["stored"]
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"pairs": pairs, "cores": workers, "seconds": seconds, "peak_mb": peak_mb}


if __name__ == "__main__":
    main()
