"""Checks the paths that packing is given."""

import os
from pathlib import Path

from .._support.checks import invalid
from .._support.urls import may_be_url, without_secrets
from ..errors import UsageError


def local_path(name: str, value: object) -> Path:
    """Absolute, but with its links, since a link's own name may be what says "val"."""
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str) or "\0" in text:
        raise invalid(name, value, "a path")
    if may_be_url(text) and not os.path.lexists(text.partition("/")[0]):
        remedy = "Copy the data to a local disk, and give that path"
        if name == "target":
            remedy = "Write the pack to a local disk, and upload it afterwards"
        raise UsageError(f"{without_secrets(text)} is a URL, and packing uses only files. {remedy}.")
    path = Path(os.path.expanduser(text)).absolute()
    return path.resolve() if ".." in path.parts else path
