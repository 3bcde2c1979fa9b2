"""The hardware and the versions that a benchmark ran on."""

import os
import platform
import re
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch

from dali_foraug import __version__
from dali_foraug._support.environment.resources import usable_cores
from dali_foraug._support.instruction_set import instruction_set

_PACKAGES = re.compile(r"torch|torchvision|timm|ffcv|pillow(-simd)?|numpy|nvidia-dali.*|cupy.*")


def hardware(device: str) -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.machine(),
        "instruction_set": str(instruction_set()),
        "usable_cores": usable_cores(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "gpu": None if device == "cpu" else torch.cuda.get_device_name(device),
        "system": f"{platform.system()} {platform.release()}",
    }


def versions() -> dict[str, str]:
    installed = {(each.name or "").lower().replace("_", "-"): each for each in reversed(list(distributions()))}
    found = {name: installed[name].version for name in sorted(installed) if _PACKAGES.fullmatch(name)}
    return {"dali-foraug": __version__, "python": platform.python_version(), **found}


def file_system(path: Path) -> str:
    """The type of the file system that holds `path`."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text(errors="replace").splitlines())
    kinds = {Path(place.replace(r"\040", " ")): kind for _, place, kind, *_ in mounts}
    path = path.resolve()
    return next((kinds[folder] for folder in (path, *path.parents) if folder in kinds), "unknown")
