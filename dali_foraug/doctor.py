"""Checks an installation: what is there, what clashes, and whether the pipeline gives the right batches."""

import ctypes
import platform
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from . import __version__
from .demo import demo_pack
from .errors import ForAugError
from .library import library
from .loader import ForAugLoader
from .recipe import Recipe

# The two decoders round differently. A wrong window, resize or blend scores far below this.
_MIN_MEDIAN_PSNR, _MIN_PSNR = 40.0, 30.0
_EPOCHS = 8


@dataclass(frozen=True)
class Installation:
    driver_cuda: str | None  # the newest CUDA that the driver runs
    gpus: list[str]
    torch: str
    torch_cuda: str | None
    dali: dict[str, str]  # versions by distribution name
    cupy: dict[str, str]


@dataclass(frozen=True)
class Finding:
    level: str  # "ok", "warning" or "problem"
    message: str


def look_around() -> Installation:
    versions = {(each.name or "").lower().replace("_", "-"): each.version for each in metadata.distributions()}
    dali, cupy = (
        {name: version for name, version in sorted(versions.items()) if re.fullmatch(pattern, name)}
        for pattern in (r"nvidia-dali(-nightly|-weekly)?-cuda\d+", r"cupy(-cuda\d+x?)?")
    )
    gpus = (
        [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    )
    return Installation(_driver_cuda(), gpus, str(torch.__version__), torch.version.cuda, dali, cupy)


def _driver_cuda() -> str | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return f"{version.value // 1000}.{version.value % 1000 // 10}" if version.value else None


def clashes(found: Installation) -> list[Finding]:
    builds = {name: int(match[1]) for name in found.dali | found.cupy if (match := re.search(r"cuda(\d\d)", name))}
    if found.torch_cuda:
        builds["torch"] = int(float(found.torch_cuda))
    install = f'pip install ".[cuda{builds.get("torch", 13)}]" in the dali-foraug checkout'
    problems: list[str] = []
    warnings: list[str] = []
    for name, packages in (("DALI", found.dali), ("CuPy", found.cupy)):
        if len(packages) > 1:
            names = " ".join(packages)
            problems.append(f"{name}'s builds overwrite each other. Run pip uninstall {names}, and then {install}.")
        elif not packages:
            (problems if name == "DALI" or found.gpus else warnings).append(f"{name} is missing. Run {install}.")
    if len(set(builds.values())) > 1:
        listed = ", ".join(f"{name} for CUDA {major}" for name, major in builds.items())
        warnings.append(f"The builds differ ({listed}), and may load each other's libraries. Use one CUDA for all.")
    if not found.driver_cuda:
        warnings.append("There is no NVIDIA driver, so the loader runs on the CPU.")
    elif too_new := [name for name, major in builds.items() if major > float(found.driver_cuda)]:
        problems.append(
            f"The driver runs CUDA {found.driver_cuda}, too old for {', '.join(too_new)}. "
            "Upgrade it, or install builds for its CUDA."
        )
    elif not found.torch_cuda:
        problems.append("There is a driver, but torch is a CPU build. Install a CUDA build of torch.")
    elif not found.gpus:
        warnings.append("torch sees no GPU, so the loader runs on the CPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
    return [Finding("problem", each) for each in problems] + [Finding("warning", each) for each in warnings]


def served(pack: Path, device: str) -> list[torch.Tensor]:
    """Images, masks and labels of a few epochs, with originals and recombined samples."""
    options: dict[str, Any] = {"rank": 0, "world_size": 1, "dtype": torch.uint8, "drop_last": False}
    outputs, recipe = ("images", "masks", "labels"), Recipe(original_prob=0.25)
    with ForAugLoader(pack, batch_size=4, recipe=recipe, device=device, outputs=outputs, **options) as loader:
        batches = [batch for _ in range(_EPOCHS) for batch in loader]
    return [torch.cat(tensors).cpu() for tensors in zip(*batches, strict=True)]


def compare(on_gpu: list[torch.Tensor], on_cpu: list[torch.Tensor]) -> Finding:
    errors = (on_gpu[0].float() - on_cpu[0]).square().mean((1, 2, 3))
    psnr = (10 * torch.log10(255**2 / errors)).clamp(max=99)
    # No JPEG goes into a mask, so these must be equal to the last bit.
    exact = all(map(torch.equal, on_gpu[1:], on_cpu[1:]))
    figures = (
        f"median {psnr.median():.1f} dB, worst {psnr.min():.1f}; masks and labels {'equal' if exact else 'differ'}"
    )
    if exact and psnr.median() >= _MIN_MEDIAN_PSNR and psnr.min() >= _MIN_PSNR:
        return Finding("ok", f"The GPU's batches match the CPU's: {figures}.")
    return Finding("problem", f"The GPU's batches differ from the CPU's: {figures}. Use device='cpu', and report this.")


def try_pipelines(with_gpu: bool) -> list[Finding]:
    findings, place = [], "CPU"
    try:
        with demo_pack() as pack:
            on_cpu = served(pack, "cpu")
            kind = "AVX2" if library().has_avx2() else "portable"
            findings.append(Finding("ok", f"The CPU pipeline served {len(on_cpu[0])} images, with {kind} kernels."))
            if with_gpu:
                place = "GPU"
                findings.append(compare(served(pack, "cuda"), on_cpu))
    except Exception as error:  # whatever a broken installation raises is the answer
        cause = str(error) if isinstance(error, ForAugError) else f"{type(error).__name__}: {error}"
        findings.append(Finding("problem", f"The {place} pipeline failed: {' '.join(cause.split())}"))
    return findings


def versions(found: Installation) -> dict[str, str]:
    def listed(packages: dict[str, str]) -> str:
        return ", ".join(f"{name} {version}" for name, version in packages.items()) or "none"

    return {
        "dali-foraug": f"{__version__}, on Python {platform.python_version()}, {platform.machine()}",
        "driver": f"for CUDA {found.driver_cuda}" if found.driver_cuda else "none",
        "GPUs": ", ".join(found.gpus) or "none",
        "torch": f"{found.torch}, for {f'CUDA {found.torch_cuda}' if found.torch_cuda else 'the CPU'}",
        "DALI": listed(found.dali),
        "CuPy": listed(found.cupy),
    }
