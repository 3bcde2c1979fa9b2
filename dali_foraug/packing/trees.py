"""Images sorted into classes, in a folder or in a zip."""

import lzma
import os
import pickle
import stat
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ..errors import UsageError
from .names import is_hidden
from .pixels import BadImage, ReadFailed

# torchvision's ImageFolder takes the same.
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
MAX_FILE_BYTES = 1 << 29


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_hidden(name)


def list_folder(folder: Path) -> tuple[list[str], list[str]]:
    """The names of the visible subfolders and files, each sorted."""
    folders: list[str] = []
    files: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                # It may be a class on a disk that is not mounted. Leaving it out would shift the labels.
                if entry.is_symlink() and "." not in entry.name and not os.path.exists(entry.path):
                    raise UsageError(f"{entry.path} is a link to nothing. Mend or remove it.")
                (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise UsageError(f"cannot list {folder}: {error.strerror}. Check the path and its permissions.") from error
    return sorted(folders), sorted(files)


def flat_folder_error(path: Path) -> UsageError:
    return UsageError(
        f"{path} is flat: its images are not in class folders, so they have no labels. Move each image into a "
        "folder named for its class (ImageNet's val folder needs this after download)."
    )


def _same_stem_error(first: str, second: str) -> UsageError:
    return UsageError(f"{first} and {second} have the same stem, which is what names an image. Rename or remove one.")


class Tree(ABC):
    """Files are named by their class and their path below it."""

    path: Path
    classes: list[str]
    loose_images: int  # outside every class folder

    def files(self, class_name: str) -> dict[str, str]:
        """A class's file names, by stem."""
        by_stem: dict[str, str] = {}
        for name in self._names(class_name):
            stem = name.rpartition(".")[0]
            if stem in by_stem:
                raise _same_stem_error(self.locate(class_name, by_stem[stem]), self.locate(class_name, name))
            by_stem[stem] = name
        return by_stem

    def locate(self, class_name: str, name: str) -> str:
        return f"{self.path}/{class_name}/{name}"

    def read(self, class_name: str, name: str) -> bytes:
        """Raises BadImage."""
        if self.stamp(class_name, name)[0] > MAX_FILE_BYTES:
            raise BadImage(f"the file is past the limit of {MAX_FILE_BYTES >> 20} MiB")
        try:
            return self._read(class_name, name)
        except OSError as error:
            raise ReadFailed(f"it cannot be read ({error.strerror or error})") from error

    def close(self) -> None:  # noqa: B027
        """Only a zip holds anything open."""

    @abstractmethod
    def stamp(self, class_name: str, name: str) -> tuple[int, int]:
        """The file's size, and a number that changes when the file does."""

    @abstractmethod
    def _names(self, class_name: str) -> Iterator[str]: ...

    @abstractmethod
    def _read(self, class_name: str, name: str) -> bytes: ...


class FolderTree(Tree):
    """Lists one class at a time, and keeps no list of files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.classes, files = list_folder(path)
        self._known = set(self.classes)
        self.loose_images = sum(map(is_image_name, files))

    def stamp(self, class_name: str, name: str) -> tuple[int, int]:
        try:
            status = os.stat(self.locate(class_name, name))
        except OSError:
            return 0, 0  # reading it will give the reason
        return status.st_size, status.st_mtime_ns

    def _names(self, class_name: str) -> Iterator[str]:
        if class_name in self._known:
            yield from self._walk(self.path / class_name, "", [self.path.resolve()])

    def _walk(self, folder: Path, prefix: str, ancestors: list[Path]) -> Iterator[str]:
        real = folder.resolve()
        if real in ancestors:
            raise UsageError(f"{folder} links back to {real}, which holds it. Remove the link.")
        folders, files = list_folder(folder)
        yield from (prefix + name for name in files if is_image_name(name))
        for name in folders:
            yield from self._walk(folder / name, f"{prefix}{name}/", [*ancestors, real])

    def _read(self, class_name: str, name: str) -> bytes:
        path = self.locate(class_name, name)
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            raise BadImage("it is not a regular file")
        with open(path, "rb") as file:
            return file.read()


class ZipTree(Tree):
    """One of ForNet's zips. `kind` is "foregrounds" or "backgrounds"."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise UsageError(f"{path} is not a whole zip file ({error}). Download or copy it again.") from error
        self.loose_images = 0
        by_class: dict[str, dict[str, zipfile.ZipInfo]] = defaultdict(dict)
        # The prefix that all images share may be anything, hidden folders too.
        shared = _shared_depth(parts[:-2] for parts, _ in self._images())
        for parts, member in self._images():
            if any(map(is_hidden, parts[shared:])):
                continue
            class_name, *below = _below_prefix(parts, kind)
            if not below:
                self.loose_images += 1
            elif (first := by_class[class_name].setdefault("/".join(below), member)) is not member:
                raise _same_stem_error(f"{path}/{first.filename}", f"{path}/{member.filename}")
        self.classes = sorted(by_class)
        # As objects, the directories of ForNet's zips would take gigabytes for the whole run.
        self._zip.filelist.clear()
        self._zip.NameToInfo.clear()
        self._frozen = {name: zlib.compress(pickle.dumps(by_class.pop(name)), 1) for name in self.classes}
        self._members = lru_cache(8)(self._thaw)

    def stamp(self, class_name: str, name: str) -> tuple[int, int]:
        member = self._members(class_name)[name]
        return member.file_size, member.CRC

    def close(self) -> None:
        self._zip.close()

    def _thaw(self, class_name: str) -> dict[str, zipfile.ZipInfo]:
        return pickle.loads(zlib.decompress(self._frozen[class_name])) if class_name in self._frozen else {}

    def _images(self) -> Iterator[tuple[list[str], zipfile.ZipInfo]]:
        for member in self._zip.infolist():
            # Most zip tools store the file system's bytes without the UTF-8 flag, and zipfile reads those as cp437.
            name = member.orig_filename
            if not member.flag_bits & 0x800:
                name = os.fsdecode(name.encode("cp437"))
            parts = name.replace("\\", "/").split("/")
            if is_image_name(parts[-1]) and "__MACOSX" not in parts:
                yield [part for part in parts if part not in ("", ".")], member

    def _names(self, class_name: str) -> Iterator[str]:
        yield from self._members(class_name)

    def _read(self, class_name: str, name: str) -> bytes:
        member = self._members(class_name)[name]
        if member.flag_bits & 1:
            raise UsageError(f"{self.path} needs a password. Unzip it, and pack the folder.")
        try:
            return self._zip.read(member)
        except NotImplementedError as error:
            raise UsageError(f"cannot read {self.path}: {error}. Unzip it, and pack the folder.") from error
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError) as error:
            raise ReadFailed("its bytes in the zip are damaged") from error


def _shared_depth(paths: Iterator[list[str]]) -> int:
    shared = next(paths, [])
    for path in paths:
        while path[: len(shared)] != shared:
            shared.pop()
    return len(shared)


def _below_prefix(parts: list[str], kind: str) -> list[str]:
    for depth in range(len(parts) - 2, -1, -1):
        if parts[depth].lower() == kind:
            below = parts[depth + 1 :]
            # foregrounds/train/CLASS/STEM has its split below the kind.
            return below[1:] if len(below) > 2 and below[0].lower() in ("train", "val", "test") else below
    return parts[-2:]
