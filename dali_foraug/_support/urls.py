"""Tells a URL from a path, and keeps its secrets out of messages."""

import re

_SCHEME = r"[a-z][a-z0-9+.-]+"
_URL = re.compile(rf"({_SCHEME}::)*{_SCHEME}://", re.IGNORECASE)  # fsspec chains file systems with "::"
# A password may contain slashes. The scheme may have one slash after it, since pathlib collapses "//".
_USER = re.compile(rf"({_SCHEME}://?)([^/\s]*:\S*|[^/\s]+)@", re.IGNORECASE)
_QUERY = re.compile(rf"({_SCHEME}:/[^\s?]*)\?([^\s'\"]*)", re.IGNORECASE)


def is_url(value: object) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def is_url_made_a_path(text: str) -> bool:
    return bool(re.match(rf"{_SCHEME}:/[^/]", text, re.IGNORECASE))


def may_be_url(text: str) -> bool:
    """Whether the text starts with a scheme and any number of slashes, or with WebDataset's pipe: prefix."""
    return bool(re.match(rf"{_SCHEME}:/|pipe:", text, re.IGNORECASE))


def without_secrets(text: str) -> str:
    """The text without the user, the password and the query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def secrets_in(url: str) -> list[str]:
    """The user, the password and the query's values."""
    users = [part for _, user in _USER.findall(url) for part in user.split(":", 1)]
    queries = [query for _, query in _QUERY.findall(_USER.sub(r"\1", url))]
    return users + [field.split("=", 1)[-1] for query in queries for field in query.split("&")]
