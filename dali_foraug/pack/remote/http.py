"""Makes fsspec's HTTP do as curl does: it takes proxies from the environment, and sends a query as it was typed."""

import base64
import string
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from ...errors import UsageError, require

SCHEMES = ("http", "https")
_SILENT_SECONDS = 30  # a connection that is silent for this long counts as lost


def split_secrets(url: str, given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Moves a URL's login and query into the options for `file_system`, and returns the bare URL and those options.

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
    options["query"] = quote(parts.query, safe=string.punctuation, errors="surrogateescape")  # as for a space
    return f"{parts.scheme}://{host}{parts.path}", options


def file_system(options: Mapping[str, Any]) -> Any:
    return _file_system_class()(**options)


@cache
def _file_system_class() -> type:
    aiohttp = require("aiohttp", "remote")
    from fsspec.implementations.http import HTTPFileSystem
    from yarl import URL

    class Request(aiohttp.ClientRequest):  # type: ignore[name-defined]
        """aiohttp's `trust_env` would also read .netrc, and then refuse a login that the user has given."""

        def __init__(self, method: str, url: URL, *, proxy: URL | None = None, **others: Any) -> None:
            if not proxy and (found := getproxies().get(url.scheme)) and not proxy_bypass(f"{url.host}:{url.port}"):
                proxy = URL(found if "://" in found else f"http://{found}")
            super().__init__(method, url, proxy=proxy, **others)

    class FileSystem(HTTPFileSystem):
        def __init__(self, query: str, client_kwargs: Mapping[str, Any] | None = None, **options: Any) -> None:
            # aiohttp's default timeout is five minutes for a whole file, even if the download is progressing.
            timeout = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
            defaults = {"timeout": timeout, "request_class": Request, "requote_redirect_url": False}
            super().__init__(client_kwargs={**defaults, **(client_kwargs or {})}, **options)
            self._query = query

        def encode_url(self, url: str) -> URL:
            bare = super().encode_url(url)
            return URL(f"{bare}?{self._query}", encoded=True) if self._query else bare

    return FileSystem
