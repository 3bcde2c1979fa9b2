"""Measures `dali-foraug stage` against `rclone copy`, from an S3 server that it starts on the loopback address.

python -m dali_foraug.benchmarks.staging [PACK] [--gigabytes 2] [--json]
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from dali_foraug._support.files import sha256_of
from dali_foraug.errors import SetupError
from dali_foraug.pack import Pack
from dali_foraug.pack.format import MANIFEST_NAME, index_name, keys_name, shard_name
from dali_foraug.pack.manifest import ShardRecord, encode_manifest
from dali_foraug.pack.remote.transfers import TRANSFERS

from .support.s3_server import KEY, SECRET, S3Server, isolated_environment
from .support.synthetic import pack_of_at_least

_SMALLER_BY = 4  # a second, smaller pack shows whether memory grows with the size
_OPEN = "import json, sys, dali_foraug.pack as p; p.Pack(sys.argv[1], **json.loads(sys.argv[2])).split('train')"


def grow_pack(small: Pack, folder: Path, size: float, shard_size: int) -> int:
    """Copies the training split, pads it with unused shards to `size` bytes, and returns the actual size."""
    folder.mkdir(parents=True)
    record, paths = small.manifest.splits["train"], small.split("train").shard_paths
    for path in (*paths, small.path / index_name("train"), small.path / keys_name("train")):
        shutil.copyfile(path, folder / path.name)
    shards, filling = list(record.shards), os.urandom(1 << 20)
    while (left := size - sum(shard.size for shard in shards)) > 0:
        with (path := folder / shard_name("train", len(shards))).open("wb") as file:
            file.writelines([filling] * math.ceil(min(left, shard_size) / len(filling)))
        shards.append(ShardRecord(path.stat().st_size, sha256_of(path)))
    manifest = replace(small.manifest, splits={"train": replace(record, shards=shards)})
    (folder / MANIFEST_NAME).write_bytes(encode_manifest(manifest))
    return sum(path.stat().st_size for path in folder.iterdir())


def _run(command: list[str]) -> tuple[float, float]:
    """Runs the command, and returns its seconds and its peak memory in MB."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, env=isolated_environment(), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            # getrusage is not used, since its peak starts at the parent process's.
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                peak = int(line.split()[1]) if line.startswith("VmHWM") else peak
            time.sleep(0.02)
    if process.returncode:
        raise SetupError(f"`{' '.join(command)}` failed.")
    return time.perf_counter() - start, peak * 1024 / 1e6


def measure(small: Pack, scratch: Path, size: float, shard_size: int, turns: int) -> dict[str, dict[str, float]]:
    """Medians over turns in which each command runs once, as a new process."""
    bucket, target = scratch / "served" / "bucket", scratch / "target"
    sizes = {
        "whole": grow_pack(small, bucket / "whole", size, shard_size),
        "part": grow_pack(small, bucket / "part", size / _SMALLER_BY, shard_size // _SMALLER_BY),
    }
    with S3Server(bucket.parent) as server:
        stage = [sys.executable, "-m", "dali_foraug", "stage", "--cache-dir", str(target)]
        stage += ["--storage-options", json.dumps(server.options)]
        rclone = ["rclone", "copy", "--quiet", "--s3-provider", "Rclone", "--s3-endpoint", server.endpoint]
        rclone += ["--s3-access-key-id", KEY, "--s3-secret-access-key", SECRET, ":s3:bucket/whole", str(target)]
        copies = {
            "rclone copy": (rclone, sizes["whole"]),
            f"rclone copy --transfers {TRANSFERS}": ([*rclone, "--transfers", str(TRANSFERS)], sizes["whole"]),
            f"stage, 1/{_SMALLER_BY} of the size": ([*stage, "s3://bucket/part"], sizes["part"]),
            "stage": ([*stage, "s3://bucket/whole"], sizes["whole"]),  # last, so the warm start finds its cache
        }
        remote = json.dumps({"cache_dir": str(target), "storage_options": server.options})
        starts = {
            "warm start": [sys.executable, "-c", _OPEN, "s3://bucket/whole", remote],
            "local start": [sys.executable, "-c", _OPEN, str(bucket / "whole"), "{}"],
        }
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in (*copies, *starts)}
        for _ in range(turns):
            for name, (command, total) in copies.items():
                shutil.rmtree(target, ignore_errors=True)
                os.sync()
                seconds, peak = _run(command)
                start = time.perf_counter()
                os.sync()  # `stage` waits for the disk, and rclone does not
                synced = seconds + time.perf_counter() - start
                rates = {"MB/s": total / 1e6 / seconds, "MB/s until on disk": total / 1e6 / synced}
                runs[name].append({"MB": total / 1e6, "seconds": seconds, **rates, "peak MB": peak})
            for name, command in starts.items():
                runs[name].append({"seconds": _run(command)[0]})
    return {name: {key: median(run[key] for run in each) for key in each[0]} for name, each in runs.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measures staging against `rclone copy`. It needs rclone 1.65.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="the pack to grow (default: the bundled photos)")
    parser.add_argument("--gigabytes", type=float, default=2, help="its size; TMPDIR needs 2.3 times it (default: 2)")
    parser.add_argument("--shard-megabytes", type=int, default=256, help="of the added shards (default: 256)")
    parser.add_argument("--turns", type=int, default=3, help="default: 3")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args(argv)
    with pack_of_at_least(args.pack, 1) as pack, TemporaryDirectory() as scratch:
        figures = measure(Pack(pack), Path(scratch), args.gigabytes * 1e9, args.shard_megabytes << 20, args.turns)
    lines = (f"{row:28}" + "   ".join(f"{k}: {v:.2f}" for k, v in values.items()) for row, values in figures.items())
    print(json.dumps(figures, indent=2) if args.json else "\n".join(lines))


if __name__ == "__main__":
    main()
