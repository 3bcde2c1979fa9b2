"""Downloads from S3 with botocore, on the calling thread. s3fs, which wraps it, has one event loop for all files."""

import hashlib
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from ...errors import require

SCHEMES = ("s3", "s3a")
_CLIENT_NAMES = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "endpoint_url",
}
_KNOWN_OPTIONS = {*_CLIENT_NAMES, "anon", "profile", "client_kwargs", "config_kwargs"}
_PIECE_BYTES = 1 << 18  # stays in the processor's cache from the socket to the hash
_WRITE_BYTES = 64 * _PIECE_BYTES
_session_lock = threading.Lock()  # a session is not for several threads at once


def can_download(url: str, options: Mapping[str, Any]) -> bool:
    """False where only s3fs knows what the options or the bucket's name mean."""
    if not re.match(rf"({'|'.join(SCHEMES)})://[\w.-]+(/[^?]*)?$", url):
        return False
    options, settings = _with_defaults(options), require("botocore.config", "remote").Config.OPTION_DEFAULTS
    return options.keys() <= _KNOWN_OPTIONS and all(name in settings for name in options.get("config_kwargs") or ())


def download(url: str, options: Mapping[str, Any], target: Path, on_progress: Callable[[int], None]) -> str:
    """Returns the file's SHA-256. A connection that breaks after some progress is taken up where it broke."""
    from botocore.exceptions import HTTPClientError, IncompleteReadError

    _, _, bucket, key = url.split("/", 3)
    digest = hashlib.sha256()
    with closing(_client(_with_defaults(options))) as client, target.open("wb") as file:
        while True:
            rest = {"Range": f"bytes={start}-"} if (start := file.tell()) else {}
            try:
                with closing(client.get_object(Bucket=bucket, Key=key, **rest)["Body"]) as body:
                    for piece in body.iter_chunks(_PIECE_BYTES):
                        digest.update(piece)
                        file.write(piece)
                        on_progress(size := file.tell())
                        if size % _WRITE_BYTES < len(piece):
                            # Starts the disk early, and frees what it has written for the next pieces to use.
                            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                return digest.hexdigest()
            except (HTTPClientError, IncompleteReadError):
                if file.tell() == start:
                    raise


def _with_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Adds what fsspec's files and FSSPEC_ variables set, as s3fs would."""
    configured = require("fsspec.config", "remote").conf
    return {name: value for each in (*map(configured.get, SCHEMES), options) if each for name, value in each.items()}


def _client(options: Mapping[str, Any]) -> Any:
    from botocore import UNSIGNED
    from botocore.config import Config

    arguments = {theirs: options[ours] for ours, theirs in _CLIENT_NAMES.items() if options.get(ours)}
    settings = {"connect_timeout": 5, "read_timeout": 15, **(options.get("config_kwargs") or {})}  # as in s3fs
    if options.get("anon"):
        settings["signature_version"] = UNSIGNED
    with _session_lock:
        session = _session(options.get("profile"))
        return session.create_client(
            "s3", config=Config(**settings), **arguments | (options.get("client_kwargs") or {})
        )


@cache
def _session(profile: str | None) -> Any:
    """A session finds credentials once and renews them. It holds no connection, so a forked process may use it."""
    from botocore.session import Session

    return Session(profile=profile)
