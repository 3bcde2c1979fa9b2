"""Whether DALI decodes only the window of each JPEG that the kernels need, or all of it."""

import os

from ..decoders import WINDOWS_VARIABLE
from ..errors import UsageError
from . import dali

# nvImageCodec 0.9.0, as DALI writes it. On a GPU a window may crash it, and no later version is known to be mended.
# See https://github.com/NVIDIA/nvImageCodec/issues/55.
_FIRST_UNSAFE_VERSION = 900


def decodes_windows(device: str) -> bool:
    """`device` is "cpu" or "gpu"."""
    if not (asked := os.environ.get(WINDOWS_VARIABLE)):
        return device == "cpu" or dali.backend.GetNvimgcodecVersion() < _FIRST_UNSAFE_VERSION
    if asked not in ("0", "1"):
        raise UsageError(f"{WINDOWS_VARIABLE}={asked} is not valid: give 1 for windows or 0 for whole JPEGs.")
    return asked == "1"
