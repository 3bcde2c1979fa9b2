"""The target folder while it is written: the lock, the work folder, and the step that makes it a pack."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ...errors import UsageError
from ...pack.format import MANIFEST_NAME, WORK_FOLDER_NAME
from .shards import sync

log = logging.getLogger("dali_foraug")

_PACK_FILE = re.compile(r"(train|val|test)-(index\.npy|keys\.bin|\d{6,}\.tar)")
_WORK_FILE = re.compile(rf"[0-9a-f]{{32}}\.(tar|rows|json)|lock|moves\.json|manifest\.json|{_PACK_FILE.pattern}")


def check_target(target: Path, overwrite: bool) -> None:
    """Rejects a target that holds unrelated files, since packing deletes files in the target."""
    if target.exists() and not target.is_dir():
        raise UsageError(f"{target} is a file, and a pack is a folder. Choose another name.")
    names = _visible_names(target)
    is_begun = WORK_FOLDER_NAME in names
    has_index = any(_PACK_FILE.fullmatch(name) and not name.endswith(".tar") for name in names)
    work_is_ours = all(map(_WORK_FILE.fullmatch, _visible_names(target / WORK_FOLDER_NAME)))
    if not work_is_ours or (names and not is_begun and not has_index):
        raise UsageError(f"{target} holds other files. Choose a new or empty folder for the pack.")
    if not overwrite and (MANIFEST_NAME in names or (has_index and not is_begun)):
        raise UsageError(f"{target} already holds a pack. Choose another name, or replace it with --overwrite.")


def _visible_names(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".") and name != "lost+found"]
    except FileNotFoundError:
        return []


class Workspace:
    """The work folder, used by one run at a time. The target is always the old pack, unfinished, or the new pack."""

    def __init__(self, target: Path) -> None:
        self.target = target
        self.folder = target / WORK_FOLDER_NAME
        self._moves_path = self.folder / "moves.json"

    @contextmanager
    def locked(self, overwrite: bool) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "lock"
        with ExitStack() as stack:
            stack.callback(self._remove_folder_if_empty)
            try:
                # A soft lock (a marker file) would stay held after its process is killed.
                stack.enter_context(FileLock(path, blocking=False, fallback_to_soft=False))
            except (Timeout, FileNotFoundError):  # the latter if the lock's holder has just removed the folder
                raise UsageError(
                    f"another `dali-foraug pack` is writing {self.target}. Wait for it, or choose another name."
                ) from None
            except OSError as error:
                if error.filename:  # opening the lock file failed, and not the locking itself
                    raise
                log.warning("cannot lock %s (%s). Going on: start no second `pack` on it.", self.target, error.strerror)
            stack.callback(path.unlink, missing_ok=True)
            check_target(self.target, overwrite)  # again: another run may have finished since
            self._undo_moves()
            yield

    def commit(self, moves: dict[str, str], manifest: bytes) -> None:
        """Moves files out of the work folder under their final names. The manifest comes last, in one rename."""
        (self.folder / MANIFEST_NAME).write_bytes(manifest)
        for name in (MANIFEST_NAME, *moves):
            sync(self.folder / name)
        self._moves_path.write_text(json.dumps(moves))
        sync(self._moves_path)
        (self.target / MANIFEST_NAME).unlink(missing_ok=True)
        for name in filter(_PACK_FILE.fullmatch, os.listdir(self.target)):
            (self.target / name).unlink()
        for name, final_name in moves.items():
            (self.folder / name).rename(self.target / final_name)
        sync(self.target)
        (self.folder / MANIFEST_NAME).rename(self.target / MANIFEST_NAME)
        sync(self.target)
        self.discard(keep=set())

    def discard(self, keep: set[str]) -> None:
        """Deletes work files, apart from those with one of these stems."""
        for name in _visible_names(self.folder):
            if Path(name).stem not in keep and name != "lock":
                (self.folder / name).unlink()

    def _remove_folder_if_empty(self) -> None:
        with suppress(OSError):
            self.folder.rmdir()

    def _undo_moves(self) -> None:
        """Moves files back into the work folder if an earlier run was interrupted during `commit`."""
        with suppress(FileNotFoundError, ValueError):  # if moves.json is missing or partial, nothing was moved
            moves = json.loads(self._moves_path.read_bytes())
            if not (self.target / MANIFEST_NAME).exists():
                for name, final_name in moves.items():
                    if not (self.folder / name).exists() and (self.target / final_name).exists():
                        (self.target / final_name).rename(self.folder / name)
        self._moves_path.unlink(missing_ok=True)
