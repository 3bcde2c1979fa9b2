"""Runs each decoder on each device, on JPEGs of every kind that a pack holds."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, cycle, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from PIL import Image

from .. import demo
from .._engine.decoders import WINDOWS_VARIABLE
from .._support.instruction_set import instruction_set
from ..loader import ForAugLoader
from ..pack import write_pack
from ..recipe import Recipe
from .installation import Finding, loaded_nvjpeg
from .isolation import call_in_subprocess

BATCH = 64  # nvJPEG picks its decoding method by the batch's size and its mix of subsamplings
_KINDS = ("4:4:4", "4:2:0", "grey", "4:4:4", "4:2:2")
_TITLES = {"dali": "DALI's decoder", "builtin": "The built-in decoder"}
_PLACES = {"cpu": "on the CPU", "cuda": "on the GPU"}
_SECONDS, _QUEUED_BATCHES = 1.0, 8
# nvJPEG rounds differently and does not smooth chroma. A wrong crop window, resize or blend scores far lower.
_MIN_MEDIAN_PSNR, _MIN_PSNR = 40.0, 30.0
_CLEAR_LEAD = 1.15


class TrialResult(NamedTuple):
    tensors: list[torch.Tensor]  # the first batch's images, masks and labels
    images_per_second: float
    windows: bool  # whether only the crop windows were decoded, not whole JPEGs
    nvjpeg: str | None


@contextmanager
def mixed_pack() -> Iterator[Path]:
    """One batch of the bundled photos, repeated in grey and in each subsampling."""
    foregrounds = sorted(demo.FORNET.glob("train/foregrounds/*/*"))
    with TemporaryDirectory(prefix="dali-foraug-") as name:
        folder = Path(name)
        for number, foreground, kind in zip(range(BATCH), cycle(foregrounds), cycle(_KINDS)):
            label = foreground.parent.name
            for part in ("pairs/foregrounds", "pairs/backgrounds", "originals"):
                (folder / part / label).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(foreground, folder / f"pairs/foregrounds/{label}/{number}.WEBP")
            sources = {"pairs/backgrounds": demo.FORNET / "train/backgrounds", "originals": demo.ORIGINALS / "train"}
            for part, source in sources.items():
                with Image.open(source / label / f"{foreground.stem}.JPEG") as photo:
                    options: dict[str, Any] = {} if kind == "grey" else {"subsampling": kind}
                    converted = photo.convert("L" if kind == "grey" else "RGB")
                    converted.save(folder / part / label / f"{number}.JPEG", quality=85, **options)
        yield write_pack(folder / "pairs", folder / "pack", originals=folder / "originals").path


def served(pack: Path, device: str, decoder: str) -> TrialResult:
    """Runs and times a loader. Colour operations are off, since solarising would magnify a one-level difference."""
    recipe = Recipe(original_prob=0.25, three_augment=False, color_jitter=0)
    options: dict[str, Any] = {"rank": 0, "world_size": 1, "device": device, "decoder": decoder, "dtype": torch.uint8}
    with ForAugLoader(
        pack, batch_size=BATCH, recipe=recipe, outputs=("images", "masks", "labels"), **options
    ) as loader:
        batches = chain.from_iterable(repeat(loader))
        first = [tensor.cpu() for tensor in next(batches)]
        for _ in range(_QUEUED_BATCHES):
            next(batches)[-1].cpu()
        count, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < _SECONDS:
            count += len(next(batches)[-1].cpu())  # .cpu() waits for the GPU
    return TrialResult(first, count / seconds, decoder == "builtin" or _dali_decodes_windows(device), loaded_nvjpeg())


def _dali_decodes_windows(device: str) -> bool:
    # Imported here, in the trial's subprocess, since importing DALI may itself fail.
    from .._engine.dali.decode import decodes_windows

    return decodes_windows("cpu" if device == "cpu" else "gpu")


def compare(tensors: list[torch.Tensor], reference: list[torch.Tensor], *, by_nvjpeg: bool) -> Finding:
    """Grades how a batch differs from the CPU's. Only nvJPEG may change pixels, and it is expected to."""
    errors = (tensors[0].float() - reference[0]).square().mean((1, 2, 3))
    psnr, equal = (10 * torch.log10(255**2 / errors)).clamp(max=99), int((errors == 0).sum())
    figures = f"median {psnr.median():.1f} dB, worst {psnr.min():.1f}"
    if not all(map(torch.equal, tensors[1:], reference[1:])):  # masks and labels do not depend on the decoder
        return Finding("problem", "but its masks or labels are wrong. Do not train with it, and report this")
    if equal == len(errors) and not by_nvjpeg:
        return Finding("ok", "with the same bytes")
    if not by_nvjpeg or psnr.median() < _MIN_MEDIAN_PSNR or psnr.min() < _MIN_PSNR:
        return Finding("problem", f"but its images are wrong ({figures}). Do not train with it, and report this")
    if equal > len(errors) / 4:
        return Finding(
            "warning",
            f"but {equal} of {len(errors)} images equal the CPU's to the last bit, so DALI has probably fallen back "
            "to the CPU. Check the nvJPEG below",
        )
    return Finding("ok", f"close to the CPU's: {figures}")


class _Trials:
    """Runs each trial in a subprocess. The first successful trial is the reference for the others."""

    def __init__(self, pack: Path, seconds: float) -> None:
        self._pack, self._seconds = pack, seconds
        self._reference: list[torch.Tensor] | None = None

    def run(self, decoder: str, device: str, *, windows: bool | None = None) -> tuple[Finding, TrialResult | None]:
        """Returns the finding to print after the decoder's name, and the result if it is fit to train on."""
        variables = {} if windows is None else {WINDOWS_VARIABLE: str(int(windows))}
        outcome = call_in_subprocess(
            partial(served, self._pack, device, decoder), seconds=self._seconds, variables=variables
        )
        if isinstance(outcome, str):
            return Finding("problem", f"failed: {outcome.rstrip('.')}."), None
        if self._reference is None:
            self._reference, verdict = outcome.tensors, Finding("ok", f"with {instruction_set()!s} kernels")
        else:
            verdict = compare(outcome.tensors, self._reference, by_nvjpeg=(decoder, device) == ("dali", "cuda"))
        finding = Finding(verdict.level, f"served {outcome.images_per_second:,.0f} images/s, {verdict.message}.")
        return finding, None if verdict.level == "problem" else outcome

    def about_windows(self, device: str, usual: TrialResult | None) -> Finding:
        """Reports whether DALI can decode crop windows. `usual` is its result under the current settings."""
        they_work = f"Windows work {_PLACES[device]}"
        if usual and usual.windows:
            return Finding("ok", f"{they_work}, so DALI decodes only what each crop keeps.")
        if not usual:
            if (
                call_in_subprocess(partial(_dali_decodes_windows, device), seconds=self._seconds, variables={})
                is not True
            ):
                return Finding("warning", "DALI's decoder failed without windows, so those were not tried.")
            finding, other = self.run("dali", device, windows=False)
            remedy = f" Set {WINDOWS_VARIABLE}=0." if other else ""
            return Finding("warning", f"On whole JPEGs, without windows, DALI's decoder {finding.message}{remedy}")
        finding, _ = self.run("dali", device, windows=True)
        # Either result is "ok", since the loader does not decode windows here until the user turns them on.
        turn_on = f"{they_work}: set {WINDOWS_VARIABLE}=1 to turn them on."
        conclusion = turn_on if finding.level == "ok" else "Leave windows off."
        return Finding("ok", f"DALI decodes whole JPEGs. On windows it {finding.message} {conclusion}")


def try_decoders(decoders: Sequence[str], devices: Sequence[str], *, seconds: float) -> Iterator[Finding]:
    """`devices` starts with the CPU and ends with the training device. `seconds` is each trial's timeout."""
    working: dict[str, TrialResult] = {}
    with mixed_pack() as pack:
        trials = _Trials(pack, seconds)
        for device in devices:
            working = {}
            for decoder in decoders:
                finding, outcome = trials.run(decoder, device)
                yield Finding(finding.level, f"{_TITLES[decoder]} {_PLACES[device]} {finding.message}")
                if outcome:
                    working[decoder] = outcome
        if "dali" in decoders:
            yield trials.about_windows(devices[-1], working.get("dali"))
    if "cuda" in devices and "dali" in working:
        missing = "DALI loaded no nvJPEG, so it decodes on the CPU. Install nvidia-nvjpeg."
        nvjpeg = working["dali"].nvjpeg
        yield Finding("ok", f"DALI loaded nvJPEG {nvjpeg}.") if nvjpeg else Finding("warning", missing)
    if working:
        yield Finding("ok", advice({decoder: each.images_per_second for decoder, each in working.items()}))


def advice(rates: dict[str, float]) -> str:
    """Recommends a decoder, given the images per second of each one that works on the training device."""
    best = max(rates, key=rates.__getitem__)
    if len(rates) == 1:
        return f'Use decoder="{best}", the only one that works here.'
    if (lead := rates[best] / min(rates.values())) < _CLEAR_LEAD:
        return "The decoders are about as fast on these photos. dali-foraug bench compares them on yours."
    return f'Use decoder="{best}": it is {lead:.1f}x as fast on these photos. dali-foraug bench compares them on yours.'
