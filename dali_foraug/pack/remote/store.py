"""A pack's folder on remote storage."""

import errno
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..._support.files import sha256_of
from ..._support.messages import first_line
from ..._support.urls import secrets_in, without_secrets
from ...errors import ForAugError, PackError, SetupError, UsageError, require
from . import http, s3
from .faults import TransientFault, is_missing, is_outage, wants_credentials

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Otherwise s3fs buffers many parts of a file in memory, and the Hub gets a request for every 5 MB.
_DEFAULT_OPTIONS = {scheme: {"max_concurrency": 1} for scheme in s3.SCHEMES} | {"hf": {"block_size": 0}}


class Store:
    """Downloads the files of one folder. Any thread may call it.

    Its errors contain no credentials from the URL or the options. The back end's errors may, so they are not chained.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError('storage_options is not valid: give a dict for fsspec, such as {"anon": True}.')
        scheme, _, rest = url.partition(":")
        self._scheme, self._options = scheme.lower(), dict(options or {})
        self._url = f"{self._scheme}:{rest}"
        self._secrets = [[secret, unquote(secret), *secret.split("/")] for secret in secrets_in(self._url)]
        if self._scheme in http.SCHEMES:
            self._url, self._options = http.split_secrets(self._url, self._options)
        self.url = without_secrets(self._url).rstrip("/")

    def download(self, name: str, target: Path, on_progress: Callable[[int], None]) -> str:
        """Tries once, and returns the file's SHA-256.

        `on_progress` is told how many bytes have come, and may raise a ForAugError to stop.
        """
        target.write_bytes(b"")  # so that a local write error is not mistaken for a remote one
        try:
            if s3.can_download(self._url, self._options):
                return s3.download(f"{self._url.rstrip('/')}/{name}", self._options, target, on_progress)
            system, folder = self._opened()
            hooks = {"progress": lambda _, received, **__: on_progress(received)}
            callback = require("fsspec.callbacks", "remote").Callback(hooks=hooks)
            system.get_file(f"{folder.rstrip('/')}/{name}", str(target), callback=callback)
        except ForAugError:
            raise
        except Exception as error:  # each back end has its own exception classes
            fault = self._explained(error, name)
        else:
            return sha256_of(target)
        raise fault

    def _opened(self) -> tuple[Any, str]:
        """The file system and the folder's path in it. fsspec keeps one file system for each set of options."""
        fsspec = require("fsspec", "remote")
        fault: Exception
        try:
            if self._scheme in http.SCHEMES:
                return http.file_system(self._options), self._url
            return fsspec.core.url_to_fs(self._url, **_DEFAULT_OPTIONS.get(self._scheme, {}) | self._options)
        except ForAugError:
            raise
        except ImportError as error:
            package = (error.__cause__ if isinstance(error.__cause__, ImportError) else error).name
            fault = SetupError(
                f"fsspec has no back end for {self.url}: {self._cause(error)}. "
                f"Run pip install {(package or f'fsspec[{self._scheme}]').partition('.')[0]}."
            )
        except Exception as error:
            fault = UsageError(f"cannot open {self.url}: {self._cause(error)}. Check the URL and storage_options.")
        raise fault

    def _explained(self, error: Exception, name: str) -> Exception:
        if isinstance(error, OSError) and error.errno in _DISK_FULL:
            return OSError(error.errno, os.strerror(error.errno))
        cause = self._cause(error)
        if is_outage(error):
            return TransientFault(cause)
        if is_missing(error):
            return PackError(
                f"{self.url}/{name} does not exist{'' if name in cause else f' ({cause})'}. Check the bucket and the "
                "path, which is that of the pack's folder, and that the whole pack was uploaded."
            )
        remedy = "Check the URL and storage_options, and that your credentials are valid"
        if wants_credentials(error):
            remedy = "Give credentials that may read it, in storage_options"
            if self._scheme in s3.SCHEMES:
                remedy += ' or as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. A public bucket needs {"anon": true}'
        return PackError(f"cannot download {self.url}/{name}: {cause}. {remedy}.")

    def _cause(self, error: Exception) -> str:
        text = without_secrets(str(error))
        for secret in sorted(set(_words_in([self._secrets, self._options])), key=len, reverse=True):
            # Short secrets are masked only as whole words, or a value such as "r" would make the message unreadable.
            text = re.sub(re.escape(secret) if len(secret) > 3 else rf"\b{re.escape(secret)}\b", "***", text)
        return first_line(Exception(text)) if text.strip() else type(error).__name__


def _words_in(value: object) -> Iterator[str]:
    """Yields every word of the strings in `value`, since any may be a secret, as in "Bearer TOKEN".

    Words end at quotes too, which an error that shows a string's repr may have escaped.
    """
    if isinstance(value, str):
        yield from re.findall(r"""[^\s'"\\]+""", value)
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _words_in(each)
