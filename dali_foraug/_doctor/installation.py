"""Finds the installed packages and driver, and the conflicts among them."""

import ctypes
import platform
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import torch

from .. import __version__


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


def find_installation() -> Installation:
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
    install = f'pip install -e ".[cuda{builds.get("torch", 13)}]" in the dali-foraug checkout'
    problems: list[str] = []
    warnings: list[str] = []
    for name, packages in (("DALI", found.dali), ("CuPy", found.cupy)):
        if len(packages) > 1:
            names = " ".join(packages)
            problems.append(f"{name}'s builds overwrite each other. Run pip uninstall {names}, and then {install}.")
    if found.gpus and not found.cupy:
        problems.append(f"CuPy is missing, which a GPU needs. Run pip install cupy-cuda{builds.get('torch', 13)}x.")
    if not found.dali:
        warnings.append(
            f'DALI is missing, so the loader needs decoder="builtin", and fn cannot run. For those, run {install}.'
        )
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


def loaded_nvjpeg() -> str | None:
    """The loaded nvJPEG's version and path. LD_LIBRARY_PATH overrides pip's copy, so this reads the memory map."""
    found = re.search(r"/.*/libnvjpeg\.so[.\d]*$", Path("/proc/self/maps").read_text(errors="replace"), re.MULTILINE)
    if not found:
        return None
    major_minor_patch = [ctypes.c_int() for _ in range(3)]
    for kind, number in enumerate(major_minor_patch):
        ctypes.CDLL(found[0]).nvjpegGetProperty(kind, ctypes.byref(number))
    return f"{'.'.join(str(number.value) for number in major_minor_patch)} from {found[0]}"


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
