"""Normalises names, so that different spellings of the same name compare equal."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_LOST_IN_A_CELL = re.compile(r"\A\s|\s\Z|[\0\r\ud800-\udfff]")  # surrogates stand for bytes that are not UTF-8


def composed(name: str) -> str:
    """Applies Unicode normalisation (NFC), since macOS stores an accent separately from its letter."""
    return unicodedata.normalize("NFC", name)


def escaped(text: str, lost: re.Pattern[str] = _LOST_IN_A_CELL) -> str:
    """Escapes the characters that match `lost`, as in "caf\\udce9". The default is those that a CSV cell loses."""
    return lost.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def printable(text: str) -> str:
    """Escapes line breaks and terminal control codes, so that a user-supplied name prints as plain text."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def lookalike_key(name: str) -> str:
    """Returns a key shared by class names that look alike, such as cat, Cat and "cat."."""
    if len(name) == 1:  # in handwriting data sets, "a" and "A" are separate classes
        return name
    return _folded(name).rstrip(".") or name


def lookup_key(name: str) -> str:
    """Returns a key to look up a user's class name. Spreadsheets save 007 as 7, and people type Hot dog for hot_dog."""
    return re.sub(r"^0+(?=\d+$)", "", " ".join(_folded(name).replace("_", " ").split()))


def caseless(name: str) -> str:
    """Returns a key shared by names that differ only in letter case and spacing."""
    return " ".join(composed(name).casefold().split())


def _folded(name: str) -> str:
    return caseless(unicodedata.normalize("NFKC", name))


def pack_spellings(names: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """Maps each name to the class that it spells, or to itself if it matches no class.

    A name may differ from its class in Unicode normalisation, or by the escapes that `write_table` adds.
    """
    exact, by_spelling = set(classes), {_spelling(name): name for name in classes}
    return {name: name if name in exact else by_spelling.get(_spelling(name), name) for name in names}


def _spelling(name: str) -> str:
    return composed(escaped(name))
