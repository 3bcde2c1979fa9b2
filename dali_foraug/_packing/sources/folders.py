"""Distinguishes split folders from class folders."""

import os
from pathlib import Path

from ..._labels.files import SPLIT_BY_NAME, is_image_name, split_in
from ..._labels.folders import list_folder, walk
from ...errors import UsageError


def holds_images(folder: Path) -> bool:
    return any(map(is_image_name, walk(folder)))


def holds_classes(folder: Path) -> bool:
    """Whether the folder directly contains more subfolders than images."""
    folders, files = list_folder(folder)
    return len(folders) > sum(map(is_image_name, files))


def is_shard_folder(folder: Path) -> bool:
    """Whether the folder is one of img2dataset's numbered shards, which have a .parquet or _stats.json beside them."""
    endings = ".parquet", "_stats.json"
    return (
        len(folder.name) >= 5
        and folder.name.isdecimal()
        and any(os.path.isfile(f"{folder}{ending}") for ending in endings)
    )


def own_split(folder: Path) -> str:
    """The split of a folder that has no split folders."""
    return SPLIT_BY_NAME.get(folder.name.lower(), "train")


def named_split_folders(root: Path) -> dict[str, Path]:
    """The subfolders whose whole name is a split's."""
    return _by_split([root / name for name in list_folder(root)[0] if name.lower() in SPLIT_BY_NAME])


def split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split's photos, or nothing if the subfolders are classes."""
    subfolders = [root / name for name in list_folder(root)[0]]
    if found := named_split_folders(root):
        # "train" may be a class beside "bus" and "car". Then it holds images, where a split holds folders.
        others = len(subfolders) - len(found)
        are_splits = not others or (len(found) > 1 and others < 5) or any(map(holds_classes, found.values()))
    else:
        # "my_train" is a split, but "steam_train" is a class.
        named = [folder for folder in subfolders if split_in(folder.name)]
        nested = [folder for folder in named if holds_classes(folder)]
        is_all = bool(named) and not any(holds_images(folder) for folder in subfolders if folder not in named)
        are_splits = len({split_in(folder.name) for folder in (named if is_all else nested)}) > 1
        are_splits |= is_all and nested == named
        found = _by_split(named) if are_splits else {}
    return {split: _innermost(folder, split) for split, folder in found.items()} if are_splits else {}


def has_filled_split(root: Path) -> bool:
    """Whether a subfolder that is named for a split holds images."""
    return any(holds_images(root / name) for name in list_folder(root)[0] if split_in(name))


def _by_split(folders: list[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder in folders:
        split = split_in(folder.name) or ""
        if found.setdefault(split, folder) != folder:
            raise UsageError(f"{found[split]} and {folder} are both the {split} split. Move one away.")
    return found


def _innermost(folder: Path, split: str) -> Path:
    """Unzipping train.zip often gives train/train."""
    names = list_folder(folder)[0]
    if len(names) == 1 and split_in(names[0]) == split:
        inner = folder / names[0]
        if not inner.is_symlink() and (inner.name.lower() == folder.name.lower() or holds_classes(inner)):
            return _innermost(inner, split)
    return folder
