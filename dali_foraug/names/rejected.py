"""The list of cut-outs that a user has rejected, which `segment` and `pack` both honour."""

import logging
import re
import unicodedata
from pathlib import Path

from ..errors import UsageError
from .spelling import composed

log = logging.getLogger("dali_foraug")

REJECTED_NAME = "rejected.txt"
_PAIR_FILE = re.compile(r"(?:^|/)(train|val|test)/(?:foregrounds|backgrounds)/(.+)\.(?:WEBP|JPEG)$", re.IGNORECASE)
_MASK_FILE = re.compile(r"(?:^|/)masks/(train|val|test)/(.+)\.png$", re.IGNORECASE)


def read_rejected(folder: Path, *, check: bool = True) -> frozenset[str]:
    """The keys, "SPLIT/CLASS/STEM" in composed Unicode, in the folder's list.

    With `check`, it warns of lines that name no cut-out among the folder's files.
    A line is a key, or the path of a foreground, background or mask. Empty lines and # comments are skipped.
    """
    path = folder / REJECTED_NAME
    if not path.is_file():
        return frozenset()
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not text in UTF-8. Save it with that encoding.") from None
    keys = set()
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line and not line.startswith("#"):
            keys.add(key := _key(line))
            if check and not _has_files(folder, key):
                log.warning("%s, line %d: there is no cut-out %s. Name one as SPLIT/CLASS/STEM.", path, number, line)
    return frozenset(keys)


def _key(line: str) -> str:
    line = composed(line.strip('"').replace("\\", "/"))
    match = _PAIR_FILE.search(line) or _MASK_FILE.search(line)
    return "/".join(match.groups()) if match else line


def _has_files(folder: Path, key: str) -> bool:
    split, _, name = key.partition("/")
    return any(
        (folder / unicodedata.normalize(form, file)).exists()
        for file in (f"{split}/foregrounds/{name}.WEBP", f"{split}/backgrounds/{name}.JPEG", f"masks/{key}.png")
        for form in ("NFC", "NFD")
    )
