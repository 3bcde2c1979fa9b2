"""Measures what could grow with a pack's size or a run's length.

python -m dali_foraug.benchmarks.scale [PACK] [--json]
"""

import argparse
import ctypes
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from dali_foraug import ForAugLoader
from dali_foraug.demo import demo_pack

from .support.synthetic import pack_of_at_least

_IMAGENET = 1_281_167


def _loader(pack: Path, batch_size: int = 6) -> ForAugLoader:
    # Small batches, so that they add little to the measured memory.
    return ForAugLoader(pack, batch_size=batch_size, epochs=300, dtype=torch.uint8, decoder="dali")


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_uint * 10),)


def _allocated_bytes() -> int:
    """Unlike resident memory, this leaves out what has been freed but stays in glibc's arenas."""
    counts = ctypes.CFUNCTYPE(_MallocInfo)(("mallinfo", ctypes.CDLL(None)))().counts
    return counts[4] + counts[7]  # hblkhd and uordblks


def _footprint() -> dict[str, float]:
    """Counts anonymous memory, which is private to a rank, and not the mapped index, which a node's ranks share."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "private MB": int(status["RssAnon"].split()[0]) * 1024 / 1e6,
        "allocated MB": _allocated_bytes() / 1e6,
        "threads": int(status["Threads"]),
        "files": len(os.listdir("/proc/self/fd")),
    }


def at_size(pack: Path) -> dict[str, float]:
    import dali_foraug.loader.dali_pipeline  # noqa: F401  (DALI's import is the same for any pack)

    before, start = _footprint(), time.perf_counter()
    with _loader(pack, batch_size=16) as loader:
        figures = {"open, s": time.perf_counter() - start}
        for name, epoch in (("first batch, s", 0), ("jump to another epoch, s", 150)):
            start = time.perf_counter()
            loader.set_epoch(epoch)
            batches = iter(loader)
            next(batches)
            figures[name] = time.perf_counter() - start
        for _ in zip(range(30), batches, strict=False):
            pass
        return {**figures, "private MB": _footprint()["private MB"] - before["private MB"]}


def over_time(pack: Path, count: int) -> dict[str, dict[str, float]]:
    marks, figures = (max(count // 10, 1), count // 2, count), {}
    with _loader(pack) as loader:
        for epoch in range(1, count + 1):
            list(loader)
            if epoch in marks:
                time.sleep(0.2)  # for the prefetch to fill, and its short-lived threads to end
                figures[f"after {epoch} epochs"] = _footprint()
    for opened in range(1, count + 1):
        with _loader(pack) as loader:
            next(iter(loader))
        if opened in marks:
            time.sleep(0.2)
            figures[f"after {opened} loaders"] = _footprint()
    return figures


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measures a loader on huge indexes and over a long run.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="whose images to repeat (default: the bundled photos)")
    parser.add_argument("--images", type=int, nargs="+", default=[_IMAGENET, 10 * _IMAGENET], help="the indexes' sizes")
    parser.add_argument("--repeats", type=int, default=200, help="epochs, and loaders (default: 200)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    figures = {}
    for images in args.images:
        # Measure each size in a fresh process, like a rank's.
        with pack_of_at_least(args.pack, images) as pack, ProcessPoolExecutor(1, get_context("spawn")) as process:
            figures[f"{images:,} images"] = process.submit(at_size, pack).result()
    with demo_pack() as pack:
        figures |= over_time(pack, args.repeats)
    lines = (
        f"{row:20}" + "   ".join(f"{k}: {round(v, 3):g}" for k, v in values.items()) for row, values in figures.items()
    )
    print(json.dumps(figures, indent=2) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
