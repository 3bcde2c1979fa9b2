"""A pack's folder on remote storage, reached through fsspec."""

import base64
import errno
import logging
import os
import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ..._support.messages import first_line
from ..._support.urls import secrets_in, without_secrets
from ...errors import ForAugError, PackError, SetupError, UsageError, require

log = logging.getLogger("dali_foraug")

_SILENT_SECONDS = 30  # an HTTP connection that is silent for this long counts as lost
_S3 = ("s3", "s3a")
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TransientFault(PackError):
    """A download failed in a way that a retry may fix. The message gives only the cause."""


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
        if self._scheme in ("http", "https"):
            self._url, self._options, secrets = _for_http(self._url, self._options)
            self._secrets.append(secrets)
        self.url = without_secrets(self._url).rstrip("/")
        if self._scheme == "file" and options:
            log.warning("storage_options changes nothing for %s, which is a mounted disk.", self.url)

    def identity(self) -> str:
        """Returns an identifier for this folder that stays the same when passwords and tokens change."""
        system, _ = self._opened()
        endpoints = [getattr(system, "endpoint_url", None), getattr(system, "client_kwargs", {}).get("endpoint_url")]
        endpoints += map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
        # Azure URLs put the container in the place of the user name.
        user = re.match(r"[^/]*//([^/:@]*)@", self._url)
        return repr((self.url, user and user[1], next(filter(None, endpoints), None)))

    def download(self, name: str, target: Path, on_progress: Callable[[int], None]) -> None:
        """Tries once. `on_progress` is told how many bytes have come, and may raise a ForAugError to stop."""
        system, folder = self._opened()
        hooks = {"progress": lambda _, received, **__: on_progress(received)}
        callback = require("fsspec.callbacks", "remote").Callback(hooks=hooks)
        target.write_bytes(b"")  # so that a local write error is not mistaken for a remote one
        try:
            return system.get_file(f"{folder.rstrip('/')}/{name}", str(target), callback=callback)
        except ForAugError:
            raise
        except Exception as error:  # each back end has its own exception classes
            fault = self._explained(error, name)
        raise fault

    def _opened(self) -> tuple[Any, str]:
        """The file system and the folder's path in it. fsspec keeps one file system for each set of options."""
        fsspec = require("fsspec", "remote")
        fault: Exception
        # Otherwise s3fs starts a large download, abandons that request, and buffers many parts of the file in memory.
        defaults = {"max_concurrency": 1} if self._scheme in _S3 else {}
        try:
            return fsspec.core.url_to_fs(self._url, **defaults | self._options)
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
        cause, status = self._cause(error), getattr(error, "status", None) or getattr(error, "code", None)
        failed = f"cannot download {self.url}/{name}: {cause}"
        if isinstance(error, FileNotFoundError):
            return PackError(
                f"{self.url}/{name} does not exist{'' if name in cause else f' ({cause})'}. Check the bucket and the "
                "path, which is that of the pack's folder, and that the whole pack was uploaded."
            )
        if isinstance(error, PermissionError) or status in (401, 403) or "Credential" in type(error).__name__:
            remedy = "Give credentials that may read it, in storage_options"
            if self._scheme in _S3:
                remedy += ' or as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. A public bucket needs {"anon": true}'
            return PackError(f"{failed}. {remedy}.")
        is_refusal = isinstance(status, int) and 400 <= status < 500 and status not in (408, 429)
        is_mistake = isinstance(error, TypeError | ValueError | NotADirectoryError | ssl.SSLCertVerificationError)
        if is_refusal or is_mistake or type(error).__name__ in ("ParamValidationError", "ProfileNotFound"):
            return PackError(f"{failed}. Check the URL and storage_options.")
        return TransientFault(cause)

    def _cause(self, error: Exception) -> str:
        text = without_secrets(str(error))
        for secret in sorted(set(_words_in([self._secrets, self._options])), key=len, reverse=True):
            # Short secrets are masked only as whole words, or a value such as "r" would make the message unreadable.
            text = re.sub(re.escape(secret) if len(secret) > 3 else rf"\b{re.escape(secret)}\b", "***", text)
        return first_line(Exception(text)) if text.strip() else type(error).__name__


def _for_http(url: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any], list[str]]:
    """Moves a URL's login and query into fsspec options. Returns the bare URL, the options and the secrets as typed.

    The login and query cannot stay in the URL, because fsspec logs URLs and a file's name must precede the query.
    """
    parts = None
    with suppress(ValueError):  # the error's text may contain the password
        parts = urlsplit(url)
    # In http://a:1/b@c, the host may be "a", or it may be "c" with the password "1/b".
    if not parts or not parts.hostname or (":" in parts.netloc and url.count("@") > parts.netloc.count("@")):
        raise UsageError(
            "cannot tell the URL's host. Write a password as urllib.parse.quote(password, safe='') gives it, and any "
            "@ after the host as %40."
        )
    options, (login, _, host) = dict(given), parts.netloc.rpartition("@")
    for name in ("headers", "params", "client_kwargs"):
        if not isinstance(options.get(name, {}), Mapping):
            raise UsageError(f"storage_options is not valid: give its {name} as a dict.")
    if login:
        encoded = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
        options["headers"] = {"Authorization": f"Basic {encoded}", **options.get("headers", {})}
    if parts.query:
        options["params"] = [*parse_qsl(parts.query, keep_blank_values=True), *options.get("params", {}).items()]
    # aiohttp's default timeout is five minutes for a whole file, even if the download is progressing.
    timeout = require("aiohttp", "remote").ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    options["client_kwargs"] = {"timeout": timeout, **options.get("client_kwargs", {})}
    return f"{parts.scheme}://{host}{parts.path}", options, re.split("[:&=]", f"{login}&{parts.query}")


def _words_in(value: object) -> Iterator[str]:
    """Yields every word of the strings in `value`, since any may be a secret, as in "Bearer TOKEN"."""
    if isinstance(value, str):
        yield from value.split()
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _words_in(each)
