"""Finds the images in a source's folder that its layout does not reach, whatever that layout is."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..._labels.files import SPLIT_BY_NAME, is_image_name, split_in, suffix_of
from ..._labels.folders import find_files
from ...errors import UsageError
from ...pack.format import WORK_FOLDER_NAME
from ...pack.manifest import is_pack
from ..sources.base import TEXT_SUFFIXES, Source
from ..sources.devkit import DEVKIT_NAMES
from ..sources.files import File, LooseFile, location, stamp_of
from ..sources.parquet import ParquetCell
from ..sources.tars import GZIPPED, list_tar
from ..sources.zips import list_zip
from .listing import Listing

# Also matches archives that are compressed, or still being downloaded.
_ARCHIVE = re.compile(r".*\.(tar|tgz|parquet|arrow|zip|7z|rar)(\.(gz|bz2|xz|zst))?(\.(part|crdownload|incomplete))?")
_UNREAD_SUFFIXES = {".heic", ".heif", ".avif", ".jxl", ".exr", ".dcm", ".eps"}
_UNREAD_SUFFIXES |= {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP", re.DOTALL)
# Beside pairs lie masks, thumbnails and photos, which are not the source's images.
_LOOSE_PAIR = re.compile(r"([^/]+/)?(fore|back)grounds/", re.IGNORECASE)
_ARCHIVED_PAIR = re.compile(r"(^|/)(fore|back)grounds(/|[^/]*\.zip/)|\.pkl(\.gz)?$", re.IGNORECASE)

_OUTSIDE = "images outside the splits and classes", "Move each into a split and class, or out of the source."
_UNREAD = "images of a kind or name that Pillow does not read", "Convert or rename them. For HEIC, install pillow-heif."
_ARCHIVED = "images that are only in an archive that is not read", "Extract it whole, or name it as the other shards."
_UNOPENED = (
    "archives that are unfinished, damaged or of another layout",
    "Finish the download, decompress them to plain tars, or give them by themselves.",
)


class Leftovers:
    """Adds to each source's gaps. A file that repeats or describes a listed image is no gap."""

    def __init__(self, sources: Sequence[Source], listings: Mapping[str, Listing]) -> None:
        self._sources, self._listings = sources, listings
        places = [place for source in sources for place in (*source.folders, *source.known)]
        paths = set().union(*(listing.paths for listing in listings.values()), map(str, places))
        self._reached = {os.path.realpath(path) for path in paths}

    def account(self) -> None:
        for source in self._sources:
            try:
                for file in chain(source.others, self._unreached(source)):
                    for (what, remedy), name in self._gaps_in(file, source):
                        source.gaps.add(what, [name], remedy)
            except UsageError as error:
                source.gaps.add("folders that cannot be searched", [str(source.path)], f"There, {error}")

    def _unreached(self, source: Source) -> Iterator[LooseFile]:
        # Each source may lie in the other's folder.
        inner = {os.path.realpath(other.path) for other in self._sources if other is not source}

        def is_passed(folder: str) -> bool:
            real = os.path.realpath(folder)
            return real in self._reached or real in inner or _is_any_pack(Path(folder))

        if source.is_folder and source.path.is_dir() and os.path.realpath(source.path) not in self._reached:
            for found in find_files(source.path, is_passed=is_passed):
                if found.real not in self._reached and suffix_of(found.name) not in TEXT_SUFFIXES:
                    yield LooseFile(str(source.path), found.name)

    def _gaps_in(self, file: LooseFile, source: Source) -> Iterator[tuple[tuple[str, str], str]]:
        path = location(file)
        if _ARCHIVE.fullmatch(file.name.lower()):
            if os.path.basename(path) not in DEVKIT_NAMES and os.path.realpath(path) not in self._reached:
                try:
                    yield from ((_ARCHIVED, name) for name in self._only_in(Path(path), file.name, source))
                except UsageError:
                    yield _UNOPENED, path
        elif source.has_pairs and not _LOOSE_PAIR.match(os.path.relpath(path, source.path)):
            return
        elif is_image_name(file.name):
            if not self._is_listed(path):
                yield _OUTSIDE, path
        elif (suffix_of(file.name) in _UNREAD_SUFFIXES or _starts_as_image(path)) and not self._has_twin(path):
            yield _UNREAD, path

    def _only_in(self, archive: Path, name: str, source: Source) -> Iterator[str]:
        """The archive's images that have no listed file of their name and size, in the split that they name."""
        if not archive.is_file() or not name.endswith((".zip", ".tar", *GZIPPED)):
            raise UsageError("it cannot be listed")
        for member in list_zip(archive) if name.endswith(".zip") else list_tar(archive, nested=True):
            is_image = is_image_name(member.name) or suffix_of(member.name) in _UNREAD_SUFFIXES
            if source.has_pairs:
                is_image = (is_image or ".pkl" in member.name) and bool(_ARCHIVED_PAIR.search(f"{name}/{member.name}"))
            if is_image:
                folders = map(SPLIT_BY_NAME.get, member.name.lower().split("/"))
                split = split_in(name) or next(filter(None, folders), None)
                mark = _mark(member.name, member.size)
                if not any(_holds(marks, mark) for own, marks in self._marks.items() if split in (None, own)):
                    yield location(member)

    def _is_listed(self, path: str) -> bool:
        return _holds(self._paths[0], hash(os.path.realpath(path)))

    def _has_twin(self, path: str) -> bool:
        """Cameras save IMG_1.CR3 or IMG_1.HEIC beside IMG_1.JPG."""
        return _holds(self._paths[1], hash(os.path.splitext(path)[0]))

    @cached_property
    def _paths(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Sorted hashes of the listed files' real paths, and of their paths without suffixes."""
        files = [listing.files for listing in self._listings.values()]
        cells = (file for each in files for file in each() if isinstance(file, ParquetCell))
        named = np.fromiter((hash(os.path.realpath(cell.named_file)) for cell in cells), np.int64)
        reals = np.concatenate([named, *(listing.identities[0] for listing in self._listings.values())])
        stems = np.fromiter((hash(os.path.splitext(location(file))[0]) for each in files for file in each()), np.int64)
        return np.sort(reals), np.sort(stems)

    @cached_property
    def _marks(self) -> dict[str, NDArray[np.int64]]:
        return {
            split: np.sort(np.fromiter((_mark(file.name, _size(file)) for file in listing.files()), np.int64))
            for split, listing in self._listings.items()
        }


def _holds(hashes: NDArray[np.int64], value: int) -> bool:
    return value in hashes[hashes.searchsorted(value) :][:1]


def _mark(name: str, size: int | None) -> int:
    return hash((name.rpartition("/")[2], size))


def _size(file: File) -> int | None:
    return (stamp_of(location(file)) or [None])[0] if isinstance(file, LooseFile) else getattr(file, "size", None)


def _starts_as_image(path: str) -> bool:
    if os.path.isfile(path):  # opening a pipe would wait for ever
        with suppress(OSError), open(path, "rb") as file:
            return bool(_IMAGE_START.match(file.read(12)))
    return False


def _is_any_pack(folder: Path) -> bool:
    return is_pack(folder) or (folder / WORK_FOLDER_NAME).is_dir()
