"""Lists the folders of a user's photos or annotations, and refuses one that cannot be listed whole."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import UsageError
from .files import is_hidden


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the visible subfolders and files, each sorted."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                # A broken symlink may be a class on a disk that is not mounted. Leaving it out would shift the labels.
                if entry.is_symlink() and "." not in entry.name and not os.path.exists(entry.path):
                    raise UsageError(f"{entry.path} is a link to nothing. Mend or remove it.")
                (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise UsageError(f"cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    return sorted(folders), sorted(files)


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yields the relative paths of all visible files below the folder, following symlinks."""
    real = folder.resolve()
    if real in above:
        raise UsageError(f"{folder} links back to {real}, which holds it. Remove the link.")
    folders, files = list_folder(folder)
    yield from files
    for name in folders:
        yield from (f"{name}/{below}" for below in walk(folder / name, (*above, real)))
