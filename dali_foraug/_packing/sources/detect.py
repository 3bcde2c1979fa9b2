"""Tells which layout a path holds."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..._labels.files import SPLIT_BY_NAME, split_in
from ..._labels.folders import list_folder
from ...errors import UsageError
from ...pack.format import WORK_FOLDER_NAME
from ...pack.manifest import is_pack
from .base import Source
from .devkit import DEVKIT_NAMES
from .folders import holds_images, is_shard_folder
from .fornet import PAIRS_ZIP, PART_BY_FOLDER, PATCH_ZIP, ForNet, Patches
from .image_folder import ImageFolder, LabelledFolder, UnlabelledFolder
from .imagenet import KAGGLE_ZIP_NAME, KaggleFolder, KaggleZip, OfficialTars, is_official_tar
from .packs import PackSource
from .parquet import Parquet
from .tars import GZIPPED
from .webdataset import WebDataset

_SHARD_FOLDERS = ("data", "default")  # where Hugging Face puts shards, if not in a folder for each split


def find_source(path: Path, labels: Path | None = None) -> Source:
    """Returns the path's pack or pairs if it holds any, and otherwise its photos. `labels` applies only to photos."""
    _check(path)
    if is_pack(path):
        return _without_labels(PackSource(path, originals_only=False), labels)
    if path.is_dir() and (pairs := _find_pairs(path)):
        return _without_labels(pairs, labels)
    return _find_download(path, labels) or _photo_folder(path, labels)


def find_originals(path: Path, labels: Path | None = None) -> Source:
    _check(path)
    if is_pack(path):
        return _without_labels(PackSource(path, originals_only=True), labels)
    # Downloads first, since ImageNet's may share a folder with ForNet's.
    if download := _find_download(path, labels):
        return download
    if ForNet.find(path) or (Patches.find(path) and not holds_images(path)):
        raise UsageError(f"{path} holds ForNet's files. --originals takes the uncut photos.")
    return _photo_folder(path, labels)


def find_unlabelled(path: Path) -> Source:
    """Returns a source for photos in any layout, ignoring their labels."""
    _check(path)
    if is_pack(path):
        raise UsageError(f"{path} is a pack, and is copied as it is. Leave --unlabelled out, or pack its source again.")
    if path.is_dir() and (pairs := _find_pairs(path)):
        raise UsageError(
            f"{path} holds {pairs.layout}, and --unlabelled takes whole photos. Leave it out, or give the folder that "
            "the photos are in."
        )
    source = _find_download(path, None) or UnlabelledFolder(path)
    source.is_unlabelled = True
    return source


def _check(path: Path) -> None:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Check the path.")
    if (path / WORK_FOLDER_NAME).is_dir() and not is_pack(path) and not holds_images(path):
        raise UsageError(f"{path} is an unfinished pack. Run the command that began it again.")
    name = path.name.lower()
    if name in PART_BY_FOLDER and PART_BY_FOLDER.keys() <= {each.lower() for each in list_folder(path.parent)[0]}:
        raise UsageError(
            f"{path} is one half of ForNet's pairs, and would pass for whole photos. Give {path.parent} for the "
            "pairs, or an ImageFolder for the photos."
        )


def _without_labels(source: Source, labels: Path | None) -> Source:
    if labels:
        raise UsageError(f"{source.path} holds {source.layout}, whose classes --labels cannot set. Leave it out.")
    return source


def _find_pairs(root: Path) -> Source | None:
    return ForNet.find(root) or Patches.find(root)


def _photo_folder(root: Path, labels: Path | None) -> Source:
    return LabelledFolder(root, labels) if labels else ImageFolder(root)


def _find_download(path: Path, labels: Path | None) -> Source | None:
    """Detects every layout of photos except a plain folder: Kaggle's, ImageNet's tars, WebDataset and Parquet."""
    if path.is_dir() and (kaggle := KaggleFolder.find(path, labels)):
        return kaggle
    files = _without_descriptions(list(_archives(path))) if path.is_dir() else [path]
    if not labels and (folders := [file for file in files if file.is_dir()]):
        return WebDataset(path, folders)
    tars, tables = ([file for file in files if file.suffix == suffix] for suffix in (".tar", ".parquet"))
    kaggle_zips = [file for file in files if file.name == KAGGLE_ZIP_NAME]
    if path.is_dir() and (tars or tables or kaggle_zips) and _was_extracted(path, labels):
        return None
    # A gzipped tar is a shard if it is numbered as the plain ones are. Beside other data it is a copy, or annotations.
    gzipped = [file for file in files if file.name.endswith(GZIPPED)]
    if tars:
        plain, series = {_shard_name(file) for file in tars}, set(map(_series, tars))
        tars = sorted(tars + [file for file in gzipped if _series(file) in series and _shard_name(file) not in plain])
    elif gzipped and not (tables or (path.is_dir() and holds_images(path))):
        tars = gzipped
    official = list(filter(is_official_tar, tars))
    if kaggle_zips:
        return KaggleZip(kaggle_zips[0], labels)
    if official:
        return OfficialTars(path, official, labels)
    if tars or tables:
        return _without_labels(Parquet(path, tables) if tables else WebDataset(path, tars), labels)
    if not path.is_dir():
        if PAIRS_ZIP.fullmatch(path.name) or PATCH_ZIP.fullmatch(path.name):
            remedy = f"Give the folder that holds the zips, {path.parent}."
        else:
            remedy = "Decompress it to a plain .tar." if ".tar." in path.name else "Extract it first."
        raise UsageError(f"{path} is neither a folder, nor a plain or gzipped tar, nor Parquet. {remedy}")
    return None


def _without_descriptions(files: list[Path]) -> list[Path]:
    """Filters out ImageNet's devkit, and the NUMBER.parquet in which img2dataset describes each of its shards."""
    tables = {file.with_suffix(".parquet") for file in files if file.suffix in ("", ".tar") and file.stem.isdecimal()}
    return [file for file in files if file not in tables and file.name not in DEVKIT_NAMES]


def _shard_name(tar: Path) -> Path:
    return tar.with_name(re.sub(r"\.(tar|tar\.gz|tgz)$", "", tar.name))


def _series(tar: Path) -> str:
    """The same for shards whose names differ only in their numbers and splits."""
    return re.sub("|".join([r"\d+", *sorted(SPLIT_BY_NAME, reverse=True)]), "#", _shard_name(tar).name.lower())


def _archives(folder: Path, depth: int = 2) -> Iterator[Path]:
    """Yields the archives, and img2dataset's shard folders, in the folder and in its split or data subfolders."""
    folders, files = list_folder(folder)
    yield from (folder / name for name in files if name.endswith((".tar", ".parquet", ".zip", *GZIPPED)))
    for name in folders:
        if is_shard_folder(folder / name):
            yield folder / name
        elif depth and (name in _SHARD_FOLDERS or split_in(name)) and not is_pack(folder / name):
            yield from _archives(folder / name, depth - 1)


def _was_extracted(root: Path, labels: Path | None) -> bool:
    """Whether the folder also holds extracted photos, and not just one folder of pictures for a README."""
    filled = (name for name in list_folder(root)[0] if holds_images(root / name))
    first = next(filled, None)
    is_data_set = first and (split_in(first) or next(filled, None))
    return bool(is_data_set or (labels and holds_images(root)))
