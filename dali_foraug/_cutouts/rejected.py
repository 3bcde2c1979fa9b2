"""The list of cut-outs that a user has rejected, which `segment` and `pack` both honour."""

import re
from collections.abc import Iterator, Set
from fnmatch import fnmatchcase
from pathlib import Path

from .._support.files import read_whole
from .._support.messages import first_few
from .._support.spelling import composed, escaped
from ..errors import UsageError
from .journal import latest_entries, set_aside_entries

REJECTED_NAME = "rejected.txt"
_LONGEST_LINE = 4096  # as long as a path can be
_PAIR_FILE = re.compile(r"(?:^|/)(train|val|test)/(?:foregrounds|backgrounds)/(.+)\.(?:WEBP|JPEG)$", re.IGNORECASE)
_MASK_FILE = re.compile(r"(?:^|/)masks/(train|val|test)/(.+)\.png$", re.IGNORECASE)
_LOST_IN_A_LINE = re.compile(r'[\0-\x1f\x85\u2028\u2029\ud800-\udfff\\]|[\s"]\Z')
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
# Matches a key with \uXXXX escapes. Any other backslash is taken for a Windows path separator.
_ESCAPED_KEY = re.compile(rf"(?:train|val|test)/(?=.+/)(?:[^\\]*{_ESCAPE.pattern})+[^\\]*")


def read_rejected(folder: Path) -> frozenset[str]:
    """Returns the keys in the folder's rejected.txt, as "SPLIT/CLASS/STEM" in Unicode NFC.

    A line is a key, or the path of a foreground, background or mask. Empty lines and # comments are skipped.
    """
    for path in _lists_in(folder):
        if path.name.lower() != REJECTED_NAME:  # as a browser names a second download
            raise UsageError(
                f"{path} would be passed over, since only {REJECTED_NAME} counts. If it is your newest list, rename it "
                f"to {REJECTED_NAME}, in place of the old one. If not, move it out of that folder."
            )
    return frozenset(key for _, key in rejected_lines(folder) if key is not None)


def refuse_strays(folder: Path, keys: Set[str]) -> None:
    """Refuses listed keys that name no image, since the pairs that were meant would be trained on.

    A photo that `segment` has tried, or has seen deleted, is no stray. The old name of a moved one is.
    """
    strays = keys and keys - latest_entries(folder).keys()
    if strays := strays and strays - {key for _, key, _ in set_aside_entries(folder)}:
        raise UsageError(
            f"{folder / REJECTED_NAME} has lines that name no photo or cut-out ({len(strays):,}): "
            f"{first_few(sorted(strays))}. Write each as SPLIT/CLASS/STEM, by its name of today, or delete the line."
        )


def rejected_lines(folder: Path) -> Iterator[tuple[str, str | None]]:
    """Each line as it is written, with its key if it has one."""
    for path in _lists_in(folder):
        if path.name.lower() == REJECTED_NAME:
            yield from _lines_in(path)


def line_for(key: str) -> str:
    """Escapes the characters that would be lost when the line is read back, as in "train/cup/caf\\udce9"."""
    return escaped(key, _LOST_IN_A_LINE)


def _lists_in(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else ()
    return [path for path in paths if fnmatchcase(path.name.lower(), "rejected*.txt")]


def _lines_in(path: Path) -> Iterator[tuple[str, str | None]]:
    try:
        text = read_whole(path).decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Mend or remove it.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not text in UTF-8. Save it with that encoding.") from None
    for number, written in enumerate(text.splitlines(), 1):
        if not (line := written.strip()) or line.startswith("#"):
            yield written, None
            continue
        if len(line) > _LONGEST_LINE:
            raise UsageError(f"{path}, line {number} is past {_LONGEST_LINE:,} characters. Give one name a line.")
        yield written, _key(line)


def _key(line: str) -> str:
    if _ESCAPED_KEY.fullmatch(line):
        return composed(_ESCAPE.sub(lambda match: chr(int(match[1], 16)), line))
    line = composed(line.strip('"').replace("\\", "/"))
    match = _PAIR_FILE.search(line) or _MASK_FILE.search(line)
    return "/".join(match.groups()) if match else line
