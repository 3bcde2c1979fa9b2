"""The choice between DALI's JPEG decoder and the built-in one."""

import os
import shlex
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING, Any

from ..errors import PackError, UsageError

if TYPE_CHECKING:
    from ..pack import Pack
    from ..pack.joined import JoinedPack

DECODERS = ("dali", "builtin")
DEFAULT_DECODER_HELP = "default: builtin, where it is the faster"
WINDOWS_VARIABLE = "FORAUG_DALI_WINDOWS"  # 1 makes DALI decode only the crop windows, and 0 whole JPEGs


def windows_asked() -> bool | None:
    """Whether FORAUG_DALI_WINDOWS asks for crop windows, or None if it is not set."""
    if (asked := os.environ.get(WINDOWS_VARIABLE, "")) not in ("", "0", "1"):
        raise UsageError(f"{WINDOWS_VARIABLE}={asked} is not valid: give 1 for windows or 0 for whole JPEGs.")
    return asked == "1" if asked else None


def choose_decoder(
    decoder: str | None,
    pack: "Pack | JoinedPack",
    decoder_options: Mapping[str, Any] | None = None,
    *,
    on_gpu: bool = False,
) -> str:
    """Checks the user's decoder, or for None picks the faster of those that can run."""
    # Imported here, so that importing the package imports no NumPy.
    from .._support.instruction_set import InstructionSet, instruction_set
    from ..pack.joined import packs_in

    old = next((each for each in chain(*packs_in(pack).values()) if each.format == 1), None)
    has_options = decoder_options is not None and not (isinstance(decoder_options, Mapping) and not decoder_options)
    if decoder is None:
        # Without vector kernels, the built-in decoder is slower than DALI's libjpeg-turbo.
        suits_dali = old is not None or (not on_gpu and instruction_set() == InstructionSet.PORTABLE)
        decoder = "dali" if has_options or (suits_dali and "dali" in installed_decoders()) else "builtin"
    if not isinstance(decoder, str) or decoder not in DECODERS:
        raise UsageError(f"decoder={decoder!r} is not valid: give 'dali' or 'builtin'.")
    if decoder == "builtin" and has_options:
        raise UsageError("decoder_options are for DALI's decoder, and the built-in one has none. Leave them out.")
    if decoder == "builtin" and old is not None:
        raise PackError(
            f"{old.path} is in pack format 1, without the seek tables that the built-in decoder needs. Run "
            f"`dali-foraug pack OLD NEW` with {shlex.quote(str(old.path))} as OLD: it copies the images, and needs "
            "no source. DALI's decoder, where it is installed, reads format 1."
        )
    return decoder


def installed_decoders() -> tuple[str, ...]:
    """The available decoders, found without importing DALI."""
    # find_spec("nvidia.dali") would import the parent package.
    above = find_spec("nvidia")
    found = above and sys.modules.get(
        "nvidia.dali", PathFinder.find_spec("dali", above.submodule_search_locations or [])
    )
    return DECODERS if found else ("builtin",)
