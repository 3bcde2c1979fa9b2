"""ForNet's fg_bg_ratios files."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import UsageError
from ...names.files import SPLIT_BY_NAME, stem_of
from ...names.spelling import composed

log = logging.getLogger("dali_foraug")

_REMEDY = "Mend it, or remove it to have the ratios computed."


class Ratios(NamedTuple):
    """What a source states for one split."""

    path: Path
    values: NDArray[np.floating]
    keys: Callable[[Set[str]], Iterable[str]]  # each value's "class/stem", given the names of the classes


def find_ratios(folders: list[Path], split: str) -> Path | None:
    names = {f"fg_bg_ratios_{alias}.json" for alias, name in SPLIT_BY_NAME.items() if name == split}
    return next((path for folder in folders for path in sorted(folder.iterdir()) if path.name.lower() in names), None)


def read_ratios(path: Path) -> Ratios:
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}). {_REMEDY}") from error
    if not isinstance(entries, dict):
        raise UsageError(f"{path} does not map file names to ratios. {_REMEDY}")
    for name, ratio in entries.items():
        if type(ratio) not in (int, float) or not 0 <= ratio <= sys.float_info.max or "\0" in name:
            raise UsageError(f"{path} gives {name} the ratio {ratio!r}, which is no share of an area. {_REMEDY}")
    values = np.fromiter(entries.values(), float)
    if (above_one := np.sum(values > 1)) > np.sum(values > 0) / 2:
        raise UsageError(
            f"most ratios in {path} are above 1, up to {values.max():g}. They must be shares of the image's area, from "
            f"0 to 1, and not percentages or pixels. {_REMEDY}"
        )
    if above_one:
        log.warning("%d ratios in %s are above 1, up to %g, and are taken as 1", above_one, path, values.max())
    # As one string, a million names take a third of the memory.
    return Ratios(path, values.clip(max=1), partial(_keys, "\0".join(entries) + "\0" * bool(entries)))


def _keys(names: str, classes: Set[str]) -> Iterator[str]:
    return (_key(match[1], classes) for match in re.finditer("([^\0]*)\0", names))


def _key(name: str, classes: Set[str]) -> str:
    """Any prefix may come before the class, and subfolders after it."""
    parts = composed(name).replace("\\", "/").split("/")
    starts = [place for place, part in enumerate(parts[:-1]) if part in classes] or [0]
    start = next((place for place in starts if parts[place - 1] == "backgrounds"), starts[-1])
    return stem_of("/".join(parts[start:]))
