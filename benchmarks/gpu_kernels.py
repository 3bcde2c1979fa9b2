"""Measures the CUDA kernels and the built-in decoder. It needs CuPy, torch and torchvision, but no DALI.

python -m dali_foraug.benchmarks.gpu_kernels [PACK] [--json]
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.dlpack import to_dlpack
from torchvision.io import ImageReadMode, decode_jpeg

from dali_foraug._engine.backends.cuda import CudaBackend, PinnedMemory
from dali_foraug._engine.backends.levels import UINT8_LEVELS
from dali_foraug._engine.backends.native import Target, describe, windows_of
from dali_foraug._engine.decoders import choose_decoder
from dali_foraug._engine.feed import Feed, Fetched
from dali_foraug._engine.feed.fetch import wanted_windows
from dali_foraug._engine.plan.order import Cursor
from dali_foraug._support.environment.device import choose_device
from dali_foraug.loader.maker import BatchMaker
from dali_foraug.pack import Pack
from dali_foraug.pack.masks import decode_mask
from dali_foraug.recipe import Recipe

from .peers.workload import RECIPE, RECIPES
from .support.synthetic import pack_of_at_least
from .support.torch_steps import render_in_torch

_BATCHES = 8  # distinct batches, so that no run finds its input in the cache
_TURNS = 5


@dataclass
class Decoded:
    fetched: Fetched
    capsules: list[list[Any]]  # DLPack capsules of the decoded windows, in packed HWC as DALI gives them
    window_bytes: int


class Bench:
    def __init__(self, pack: Pack, batch_size: int, recipe: Recipe) -> None:
        self.device = choose_device("cuda")
        torch.cuda.set_device(self.device)
        self.batch_size = batch_size
        self.feed = Feed(pack, "train", recipe, batch_size=batch_size)
        self.backend = CudaBackend(self.device.index)
        self.maker = BatchMaker(
            self.feed.views,
            classes=len(pack.classes),
            seed=0,
            rank=0,
            device=self.device,
            dtype=torch.float32,
            channels_last=False,
            outputs=("images",),
        )
        allocate = PinnedMemory(self.device.index).take_on_reading_thread
        self.fetched = list(islice(self.feed.fetched(Cursor(0, 0), allocate), _BATCHES))
        self.decoded = [self._decode_windows(fetched) for fetched in self.fetched]

    def decode(self, jpegs: Sequence[Any]) -> list[torch.Tensor]:
        tensors = [torch.from_numpy(np.require(np.frombuffer(jpeg, np.uint8), requirements="W")) for jpeg in jpegs]
        return decode_jpeg(tensors, ImageReadMode.RGB, self.device)

    def _decode_windows(self, fetched: Fetched) -> Decoded:
        windows = [
            [
                image[:, y : y + height, x : x + width].permute(1, 2, 0).contiguous()
                for image, (y, x), (height, width) in zip(images, *wanted_windows(jpegs), strict=True)
            ]
            for jpegs in fetched.step.jpegs.T
            for images in [self.decode(fetched.files(jpegs))]
        ]
        size = sum(window.numel() for part in windows for window in part)
        return Decoded(fetched, [[to_dlpack(window) for window in part] for part in windows], size)

    def render(self, fetched: Fetched, backgrounds: Any, foregrounds: Any) -> torch.Tensor:
        work = fetched.decoded(backgrounds, foregrounds)
        return self.maker.make(self.backend, fetched.step, work, mixing=False).claim().formatted()[0]

    def kernels(self, batch: int) -> torch.Tensor:
        decoded = self.decoded[batch]
        return self.render(decoded.fetched, *map(describe, decoded.capsules))

    def builtin_decoding(self, batch: int) -> None:
        with self.backend.on_stream(torch.cuda.current_stream().cuda_stream):
            self.backend.decode(self.fetched[batch].encoded())

    def builtin_and_kernels(self, batch: int) -> torch.Tensor:
        fetched = self.fetched[batch]
        return self.maker.make(self.backend, fetched.step, fetched.encoded(), mixing=False).claim().formatted()[0]

    def decoding(self, batch: int) -> list[torch.Tensor]:
        fetched = self.fetched[batch]
        return self.decode(fetched.files(fetched.step.jpegs.T.ravel()))

    def decoding_and_kernels(self, batch: int) -> torch.Tensor:
        fetched = self.fetched[batch]
        capsules = [to_dlpack(image.permute(1, 2, 0)) for image in self.decoding(batch)]
        images = describe(capsules)
        return self.render(
            fetched,
            windows_of(images[: self.batch_size], wanted_windows(fetched.step.jpegs[:, 0])),
            windows_of(images[self.batch_size :], wanted_windows(fetched.step.jpegs[:, 1])),
        )

    def torch_steps(self) -> Callable[[int], torch.Tensor]:
        """Returns a function that renders the first batch in torch, from decoded images and expanded masks."""
        split, count = self.feed.split, self.batch_size
        plan = self.feed.planner.plan_positions(np.zeros(count, np.int64), np.arange(count))
        foregrounds = []
        for row in plan.image_ids:
            (colours,) = self.decode([split.read(row, "foreground")])
            alpha = torch.from_numpy(decode_mask(split.read(row, "mask"), *colours.shape[1:]))
            foregrounds.append(torch.cat([colours, alpha[None].to(self.device)]))
        canvases = self.decode(self.fetched[0].files(self.fetched[0].step.jpegs[:, 0]))
        return lambda _: render_in_torch(plan.scene, canvases, foregrounds, RECIPE)


def _seconds(run: Callable[[int], Any], calls: int) -> float:
    """Wall time of one call, host and device together."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for call in range(calls):
        run(call % _BATCHES)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def measure(pack: Pack, batch_size: int) -> dict[str, Any]:
    choose_decoder("builtin", pack)
    bench, with_randaugment = (Bench(pack, batch_size, recipe) for recipe in (RECIPE, RECIPES["randaugment"]))
    in_torch, steps = bench.torch_steps(), bench.feed.steps(Cursor(0, 0))
    runs: dict[str, tuple[Callable[[int], Any], int]] = {
        "kernels": (bench.kernels, 256),
        "kernels, RandAugment": (with_randaugment.kernels, 64),
        "planning and kernels": (lambda batch: (next(steps), bench.kernels(batch)), 256),
        "built-in decoder alone": (bench.builtin_decoding, 64),
        "built-in and kernels": (bench.builtin_and_kernels, 64),
        "per sample in torch": (in_torch, 1),
        "nvJPEG alone": (bench.decoding, _BATCHES),
        "nvJPEG and kernels": (bench.decoding_and_kernels, _BATCHES),
    }
    rates = defaultdict(list)
    for _ in range(1 + _TURNS):
        for name, (run, calls) in runs.items():
            rates[name].append(batch_size / _seconds(run, calls))

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        _seconds(bench.builtin_and_kernels, 4 * _BATCHES)
    on_device = {each.key: each.device_time_total / (4 * _BATCHES) for each in profiler.key_averages()}
    microseconds = {name: spent for name, spent in on_device.items() if spent}

    source, target = torch.randint(256, (2, 1 << 30), dtype=torch.uint8, device=bench.device)
    bandwidth = max(2 * len(source) / _seconds(lambda _: target.copy_(source), 10) for _ in range(2))
    output = bench.kernels(0)
    needed = output.nbytes + statistics.mean(each.window_bytes + each.fetched.masks.nbytes for each in bench.decoded)
    first = bench.decoded[0]
    backgrounds, foregrounds = map(describe, first.capsules)
    work = first.fetched.decoded(backgrounds, foregrounds)
    *_, scratch = work.bind(Target(0, 0, output[:, 0].numel(), UINT8_LEVELS, False), one_at_a_time=False)
    std = torch.tensor(RECIPE.std, device=bench.device)[:, None, None]
    return {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "batch_size": batch_size,
        # The first turn was the warm-up.
        "images_per_second": {name: np.percentile(each[1:], [50, 0, 100]).tolist() for name, each in rates.items()},
        "device_microseconds": microseconds,
        "input_and_output_bytes": needed,
        "scratch_bytes": scratch,
        "copy_bytes_per_second": bandwidth,
        "torch_median_psnr": float(-10 * ((in_torch(0) - output) * std).square().mean((1, 2, 3)).log10().median()),
    }


def _print(report: dict[str, Any]) -> None:
    print(f"{report['gpu']}, torch {report['torch']}, batches of {report['batch_size']}")
    for name, (median, low, high) in report["images_per_second"].items():
        print(f"  {name:24}{median:10,.0f} images/s  ({low:,.0f} to {high:,.0f})")
    total = sum(report["device_microseconds"].values())
    print(f"On the device: {total:.0f} µs a batch")
    for name, spent in report["device_microseconds"].items():
        print(f"  {name:34}{spent:6.0f} µs")
    moved, bandwidth = report["input_and_output_bytes"], report["copy_bytes_per_second"]
    print(f"Input and output: {moved / 1e6:.0f} MB a batch, and {report['scratch_bytes'] / 1e6:.0f} MB of scratch")
    rate = moved * report["images_per_second"]["kernels"][0] / report["batch_size"]
    print(f"  {rate / 1e9:.0f} GB/s, {rate / bandwidth:.0%} of a copy's {bandwidth / 1e9:.0f} GB/s")
    print(f"The torch steps agree with the kernels to a median of {report['torch_median_psnr']:.1f} dB")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures the CUDA kernels, without DALI.")
    parser.add_argument("pack", metavar="PACK", nargs="?", help="default: the bundled photos")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args()
    with pack_of_at_least(args.pack, _BATCHES * args.batch_size) as path:
        report = measure(Pack(path), args.batch_size)
    print(json.dumps(report, indent=2)) if args.json else _print(report)


if __name__ == "__main__":
    main()
