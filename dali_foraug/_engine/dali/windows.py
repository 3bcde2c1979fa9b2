"""Whether DALI decodes only the window of each JPEG that the kernels need, or all of it."""

from ..decoders import windows_asked
from . import dali

# nvImageCodec 0.9.0, as DALI writes it. On a GPU a window may crash it, and no later version is known to be mended.
# See https://github.com/NVIDIA/nvImageCodec/issues/55.
_FIRST_UNSAFE_VERSION = 900


def decodes_windows(device: str) -> bool:
    """`device` is "cpu" or "gpu"."""
    if (asked := windows_asked()) is not None:
        return asked
    return device == "cpu" or dali.backend.GetNvimgcodecVersion() < _FIRST_UNSAFE_VERSION
