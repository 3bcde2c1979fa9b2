"""The choice between DALI's JPEG decoder and the built-in one."""

import shlex
from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .errors import PackError, UsageError

if TYPE_CHECKING:
    from .pack import Pack

DECODERS = ("dali", "builtin")


def check_decoder(decoder: str, pack: "Pack", decoder_options: Mapping[str, Any] | None = None) -> None:
    if not isinstance(decoder, str) or decoder not in DECODERS:
        raise UsageError(f"decoder={decoder!r} is not valid: give 'dali' or 'builtin'.")
    if decoder == "dali":
        return
    if decoder_options:
        raise UsageError("decoder_options are for DALI's decoder, and the built-in one has none. Leave them out.")
    if pack.format == 1:
        raise PackError(
            f"{pack.path} is in pack format 1, without the seek tables that the built-in decoder needs. Run "
            f"`dali-foraug pack OLD NEW` with {shlex.quote(str(pack.path))} as OLD: it copies the images, and needs "
            "no source. Or use DALI's decoder."
        )


def installed_decoders() -> tuple[str, ...]:
    """The default comes first. For the commands that should work with or without DALI."""
    return DECODERS if find_spec("nvidia") and find_spec("nvidia.dali") else ("builtin",)
