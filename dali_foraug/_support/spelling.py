"""Which spellings count as one name. Each function gives what those spellings have in common."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_LOST_IN_A_CELL = re.compile(r"\A\s|\s\Z|[\0\r\ud800-\udfff]")  # surrogates stand for bytes that are not UTF-8


def composed(name: str) -> str:
    """One spelling for each name. macOS writes an accent apart from its letter, and other systems do not."""
    return unicodedata.normalize("NFC", name)


def escaped(text: str, lost: re.Pattern[str] = _LOST_IN_A_CELL) -> str:
    """Spells out the characters that would be `lost`, by default in a spreadsheet's cell, as in "caf\\udce9"."""
    return lost.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def lookalike_key(name: str) -> str:
    """For finding classes that look alike, such as cat, Cat and "cat."."""
    if len(name) == 1:  # single letters are classes in both cases in sets of handwriting
        return name
    return _folded(name).rstrip(".") or name


def lookup_key(name: str) -> str:
    """For finding the class that a user means. Spreadsheets save 007 as 7, and people type Hot dog for hot_dog."""
    return re.sub(r"^0+(?=\d+$)", "", " ".join(_folded(name).replace("_", " ").split()))


def caseless(name: str) -> str:
    """For names that differ only in letter case and spacing."""
    return " ".join(composed(name).casefold().split())


def _folded(name: str) -> str:
    return caseless(unicodedata.normalize("NFKC", name))


def pack_spellings(names: Iterable[str], classes: Sequence[str]) -> dict[str, str]:
    """The class that each name means, or the name itself if it means none.

    Accents may be composed or not, and a name may have been through a CSV file of ours.
    """
    exact, by_spelling = set(classes), {_spelling(name): name for name in classes}
    return {name: name if name in exact else by_spelling.get(_spelling(name), name) for name in names}


def _spelling(name: str) -> str:
    return composed(escaped(name))
