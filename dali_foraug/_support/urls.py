"""Tells a URL from a path, and keeps its secrets out of messages."""

import os
import re

_SCHEME = r"[a-z][a-z0-9+.-]+"
_URL = re.compile(rf"({_SCHEME}::)*{_SCHEME}://", re.IGNORECASE)  # fsspec chains file systems with "::"
# Secrets may hold any character, so nothing is taken for their end: a login runs to the last "@", and a query to the
# end of the text. The scheme may have one slash after it, since pathlib collapses "//".
_USER = re.compile(rf"({_SCHEME}://?)([^/]*:.*|[^/]+)@", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(rf"({_SCHEME}:/[^?]*)\?(.*)", re.IGNORECASE | re.DOTALL)


def is_url(value: object) -> bool:
    return isinstance(value, str) and bool(_URL.match(value))


def holds_url(path: str) -> bool:
    """Whether a URL, or WebDataset's pipe: prefix, is anywhere in the path, where no folder has such a name."""
    found = re.search(rf"{_SCHEME}:(?=/)|^pipe:", path, re.IGNORECASE)
    return found is not None and not os.path.lexists(os.path.expanduser(path[: found.end()]))


def without_secrets(text: str) -> str:
    """The text without the user, the password and the query of any URL in it. What follows a query goes too."""
    if (login := _USER.search(text)) and "?" in login[2]:  # the "@" may end a password, or be inside a query
        text = f"{text[: login.end(1)]}***"
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def secrets_in(url: str) -> list[str]:
    """The user, the password and the query's values."""
    users = [part for _, user in _USER.findall(url) for part in user.split(":", 1)]
    return users + [field.split("=", 1)[-1] for _, query in _QUERY.findall(url) for field in query.split("&")]
