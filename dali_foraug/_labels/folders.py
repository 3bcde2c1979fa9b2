"""Lists the folders of a user's photos or annotations, and refuses one that cannot be listed whole."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from .files import is_hidden


class Found(NamedTuple):
    """A file below a folder."""

    name: str  # its path from that folder
    real: str  # its path without links
    is_linked: bool  # whether a link leads to it, or to a folder above it


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the visible subfolders and files, each sorted."""
    return _scan(str(folder))[:2]


def walk(folder: Path) -> Iterator[str]:
    """Yields the relative paths of all visible files below the folder, as `find_files` finds them."""
    return (found.name for found in find_files(folder))


def find_files(
    folder: Path, above: Path | None = None, is_passed: Callable[[str], bool] = lambda _: False
) -> Iterator[Found]:
    """Follows links, but enters each folder once, by its own name if it has one there. So the time is linear.

    A link may not lead back to a folder that holds it, nor to `above`. `is_passed` gets each subfolder's path.
    """
    top = os.path.realpath(folder)
    # Each folder's relative and real path, and the real folders of the links that led to it.
    pending: deque[tuple[str, str, tuple[str, ...]]] = deque([("", top, (os.path.realpath(above),) if above else ())])
    entered, is_linked = set(), folder.is_symlink()
    while pending:
        prefix, real, way = pending.pop()
        if real in entered:
            continue
        entered.add(real)
        is_linked |= len(way) > bool(above)  # links wait until every other folder is listed
        path = os.path.join(folder, prefix)
        folders, files, links = _scan(path.rstrip("/") or "/")
        for name in files:
            own = f"{real}/{name}"
            yield Found(prefix + name, os.path.realpath(own) if name in links else own, is_linked or name in links)
        for name in reversed(folders):
            if is_passed(path + name):
                continue
            if name not in links:
                pending.append((f"{prefix}{name}/", f"{real}/{name}", way))
                continue
            target = os.path.realpath(f"{real}/{name}")
            if any(Path(each).is_relative_to(target) for each in (*way, real)):
                raise UsageError(f"{path}{name} links back to {target}, which holds it. Remove the link.")
            pending.appendleft((f"{prefix}{name}/", target, (*way, real)))


def _scan(folder: str) -> tuple[list[str], list[str], set[str]]:
    """The sorted names of the visible subfolders and files, and those of either that are links."""
    folders: list[str] = []
    files: list[str] = []
    links: set[str] = set()
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_symlink():
                    links.add(entry.name)
                    # A broken link may be a class on a disk that is not mounted. Leaving it out would shift the labels.
                    if "." not in entry.name and not os.path.exists(entry.path):
                        raise UsageError(f"{entry.path} is a link to nothing. Mend or remove it.")
                (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise UsageError(f"cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    return sorted(folders), sorted(files), links
