"""Lets all of a group use what one of them makes in a folder that the group may write, whatever their umasks."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def make_folder(path: Path) -> None:
    if not path.parent.exists():
        make_folder(path.parent)
    with suppress(FileExistsError):
        path.mkdir()
        share(path)


def make_file(path: Path) -> None:
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        share(path)


def share(path: Path) -> None:
    folder, own = path.parent.stat(), path.stat()
    if folder.st_mode & stat.S_IWGRP:
        rights = stat.S_IRWXG | stat.S_ISGID if stat.S_ISDIR(own.st_mode) else stat.S_IRGRP | stat.S_IWGRP
        with suppress(OSError):  # we are not of that group, or the file system has no owners
            os.chown(path, -1, folder.st_gid)
            path.chmod(own.st_mode | folder.st_mode & rights)
