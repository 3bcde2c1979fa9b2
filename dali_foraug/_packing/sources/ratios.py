"""ForNet's fg_bg_ratios files."""

import json
import logging
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._labels.files import SPLIT_BY_NAME, stem_of
from ..._support.files import read_whole
from ..._support.spelling import composed
from ...errors import UsageError

log = logging.getLogger("dali_foraug")

_REMEDY = "Mend it, or remove it to have the ratios computed."


class Ratios(NamedTuple):
    """The foreground-to-background area ratios that a source provides for one split."""

    path: Path
    values: NDArray[np.floating]
    keys: Callable[[Set[str]], Iterable[str]]  # each value's "class/stem", given the names of the classes


def find_ratios(folders: list[Path], split: str) -> Path | None:
    names = {f"fg_bg_ratios_{alias}.json" for alias, name in SPLIT_BY_NAME.items() if name == split}
    paths = [path for folder in folders for path in sorted(folder.iterdir()) if path.name.lower() in names]
    for other in paths[1:]:
        if set(_entries(paths[0])) != set(_entries(other)):
            raise UsageError(f"{paths[0]} and {other} give different ratios for {split}. Move one away.")
    return paths[0] if paths else None


def read_ratios(path: Path) -> Ratios:
    entries = _entries(path)
    values = np.fromiter((ratio for _, ratio in entries), float)
    if (above_one := np.sum(values > 1)) > np.sum(values > 0) / 2:
        raise UsageError(
            f"most ratios in {path} are above 1, up to {values.max():g}. They must be shares of the image's area, from "
            f"0 to 1, and not percentages or pixels. {_REMEDY}"
        )
    if above_one:
        log.warning("%d ratios in %s are above 1, up to %g, and are taken as 1", above_one, path, values.max())
    # As one string, a million names take a third of the memory.
    names = "\0".join(name for name, _ in entries) + "\0" * bool(entries)
    return Ratios(path, values.clip(max=1), partial(_keys, names))


def _entries(path: Path) -> tuple[tuple[str, float], ...]:
    try:
        entries = json.loads(read_whole(path), object_pairs_hook=tuple)  # a dict would hide a repeated name
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}). {_REMEDY}") from error
    if not isinstance(entries, tuple):
        raise UsageError(f"{path} does not map file names to ratios. {_REMEDY}")
    for name, ratio in entries:
        if type(ratio) not in (int, float) or not 0 <= ratio <= sys.float_info.max or "\0" in name:
            given = f"{name[:200]} the ratio {reprlib.repr(ratio)}"
            raise UsageError(f"{path} gives {given}, which is no share of an area. {_REMEDY}")
    return entries


def _keys(names: str, classes: Set[str]) -> Iterator[str]:
    return (_key(match[1], classes) for match in re.finditer("([^\0]*)\0", names))


def _key(name: str, classes: Set[str]) -> str:
    """Returns the "class/stem" of a file name. Any prefix may come before the class, and subfolders after it."""
    parts = composed(name).split("/")
    if classes.isdisjoint(parts[:-1]):  # only then is a backslash Windows' separator, and no part of a name
        parts = composed(name).replace("\\", "/").split("/")
    starts = [place for place, part in enumerate(parts[:-1]) if part in classes] or [0]
    start = next((place for place in starts if parts[place - 1] == "backgrounds"), starts[-1])
    return stem_of("/".join(parts[start:]))
