"""Tells an outage, which a retry may end, from a refusal. Whatever is not known as an outage is a refusal."""

import errno
import socket
import ssl
from collections.abc import Mapping

from ...errors import PackError

# Libraries' base classes for a connection that failed, by name, since the libraries are optional.
_CONNECTION_FAULTS = {
    *("ConnectionError", "TimeoutError", "IncompleteReadError"),  # Python's, botocore's and others'
    *("ClientConnectionError", "ClientPayloadError"),  # aiohttp
    *("HTTPClientError", "ResponseParserError"),  # botocore
    *("NetworkError", "TimeoutException", "RemoteProtocolError"),  # the Hub's httpx
    *("ServiceRequestError", "ServiceResponseError"),  # Azure
}
_PASSING_ERRNOS = (errno.EIO, errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH)


class TransientFault(PackError):
    """A download failed in a way that a retry may fix. The message gives only the cause."""


def is_outage(error: BaseException) -> bool:
    chain = _chain(error)
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in chain):
        return False
    for each in chain:
        if status := _status(each):
            is_timeout = status == 408 or "(RequestTimeout)" in str(each)  # S3 gives that the status 400
            return is_timeout or status == 429 or (status >= 500 and status != 501)
        if (
            isinstance(each, socket.gaierror)
            or getattr(each, "errno", None) in _PASSING_ERRNOS
            or _CONNECTION_FAULTS & {kind.__name__ for kind in type(each).__mro__}
        ):
            return True
    return False


def is_missing(error: BaseException) -> bool:
    return isinstance(error, FileNotFoundError) or _status(error) == 404


def wants_credentials(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or _status(error) in (401, 403) or "Credential" in type(error).__name__


def _status(error: BaseException) -> int | None:
    """The HTTP status that the error reports, wherever its library keeps it."""
    if isinstance(response := getattr(error, "response", None), Mapping):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    found = (getattr(owner, name, None) for owner in (error, response) for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int) and 300 <= status < 600), None)


def _chain(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return chain
