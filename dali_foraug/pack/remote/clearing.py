"""Lists the packs in a cache, and deletes those that no job uses."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...errors import PackError
from ..format import MANIFEST_NAME
from ..locks import ORIGIN_NAME, has_node_locks, lock_alone
from ..manifest import Manifest, decode_manifest
from .cache import file_records
from .transfers import PARTIAL_FOLDER_NAME


class StagedPack:
    """A folder that staging made. Only the files that staging writes count as its own."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.fingerprint = folder, folder.name[:16]
        self._names = file_records(manifest, manifest.splits, shards=True).keys()

    def url(self) -> str:
        with suppress(OSError):
            return os.fsdecode((self.folder / ORIGIN_NAME).read_bytes())
        return ""

    def size(self) -> int:
        total = 0
        for path in self._files():
            with suppress(FileNotFoundError):  # not staged, or renamed by a download meanwhile
                total += path.lstat().st_size
        return total

    def obstacle(self) -> str | None:
        """Says why the pack cannot be cleared now."""
        with self._alone() as obstacle:
            return obstacle

    def clear(self) -> str | None:
        """Deletes the pack, or says why not."""
        with self._alone() as obstacle:
            if obstacle:
                return obstacle
            for path in self._files():
                path.unlink(missing_ok=True)
        for folder in (self.folder / PARTIAL_FOLDER_NAME, self.folder):
            with suppress(OSError):  # it holds files of the user's
                folder.rmdir()
        return None

    def _files(self) -> list[Path]:
        """The manifest and the lock come last, so that a clearing that is cut short can be run again."""
        partial = [
            path
            for path in self.folder.glob(f"{PARTIAL_FOLDER_NAME}/*")
            if (found := re.fullmatch(r"(.*?)(\.lock|\.[0-9a-f]{32})?", path.name)) and found[1] in self._names
        ]
        return [*partial, *(self.folder / name for name in (*self._names, MANIFEST_NAME, ORIGIN_NAME))]

    @contextmanager
    def _alone(self) -> Iterator[str | None]:
        unknown = "may be in use, since {}. Delete its folder yourself once no job needs it"
        with ExitStack() as stack:
            try:
                stack.enter_context(lock_alone(self.folder / ORIGIN_NAME))
                obstacle = unknown.format("its locks reach no other node") if has_node_locks(self.folder) else None
            except BlockingIOError:
                obstacle = "is in use"
            except FileNotFoundError:
                obstacle = unknown.format("an earlier release staged it")
            except OSError as error:
                obstacle = unknown.format(f"it cannot be locked ({error.strerror})")
            yield obstacle


def staged_packs(cache: Path) -> list[StagedPack]:
    packs = []
    for path in sorted(cache.glob(f"{'[0-9a-f]' * 64}/{MANIFEST_NAME}")):
        with suppress(PackError, OSError):
            manifest, checksum = decode_manifest(path.read_bytes(), path.parent)
            if path.parent.name == checksum and not path.parent.is_symlink():
                packs.append(StagedPack(path.parent, manifest))
    return packs
