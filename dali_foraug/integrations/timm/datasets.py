"""A split of a pack, under the labels that timm would give it."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import FrozenInstanceError
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakSet

import timm.data
from timm.utils import natural_key

from ..._engine.plan.selection import Selection
from ..._support.checks import count_from_zero
from ..._support.messages import first_few
from ..._support.urls import is_url
from ...errors import UsageError, require_version
from ...loader import ForAugLoader
from ...pack import Pack
from ...pack.format import WORK_FOLDER_NAME
from ...pack.joined import JoinedPack, open_packs
from ..flags import URL_OPTIONS, unsupported
from .keywords import bind

# The last two are hints for timm's streaming readers.
_HONOURED = ("root", "split", "search_split", "class_map", "seed", "is_training", "batch_size")
_SPLIT_SYNONYMS = (("train", "training"), ("val", "valid", "validation", "eval", "evaluation"))
# Patterns that identify a pack, finished or not, or ForNet's layout, whose files timm would mistake for photos.
_NOT_FOR_TIMM = ("*-index.npy", WORK_FOLDER_NAME, "*/foregrounds")


def filenames_of(keys: Iterable[str], basename: bool = False) -> list[str]:
    """A pack stores no file extensions, so each name gets ImageNet's ".JPEG", which `--real-labels` needs."""
    return [f"{key.rpartition('/')[2] if basename else key}.JPEG" for key in keys]


class PackDataset:
    """Describes a pack's split to `create_loader`. It serves no images itself, and is read-only."""

    pack: Pack | JoinedPack
    split: str
    class_to_idx: Mapping[str, int]
    seed: int
    training_loaders: WeakSet[ForAugLoader]
    transform = None  # timm's AugMixDataset reads it

    def __init__(self, pack: Pack | JoinedPack, split: str, class_to_idx: Mapping[str, int], seed: int) -> None:
        vars(self).update(pack=pack, split=split, class_to_idx=class_to_idx, seed=seed, training_loaders=WeakSet())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "transform":  # timm's own loaders set it
            raise unsupported(
                "--naflex-loader, or a transform on a pack's dataset",
                f"Leave it out, and use the create_loader of {__package__}, whose transform= takes a batch of images.",
            )
        raise FrozenInstanceError(
            f"cannot assign to {name} of a pack's dataset. Choose its labels with create_dataset's class_map= "
            "or create_loader's targets=, and its images with create_loader's subset=."
        )

    def __len__(self) -> int:
        return len(self._selection)

    def set_epoch(self, epoch: int) -> None:
        """On one device, train.py up to timm 1.0.28 names the epoch only to the dataset."""
        for loader in self.training_loaders:
            loader.set_epoch(epoch)

    def filenames(self, basename: bool = False) -> list[str]:
        """The images' file names, in evaluation order."""
        return filenames_of(self._selection.keys_of(range(len(self))), basename)

    def class_groups(self) -> list[tuple[str, ...]]:
        """For each label, the pack's classes that have it."""
        groups: list[tuple[str, ...]] = [()] * (max(self.class_to_idx.values()) + 1)
        for name in self.pack.classes:
            if name in self.class_to_idx:
                groups[self.class_to_idx[name]] += (name,)
        return groups

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self.pack, self.split, classes=self.class_groups())


def create_dataset(name: str, root: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Takes the arguments of `timm.data.create_dataset`. With a pack as `root`, it honours each or refuses it by name.

    Labels follow `class_map`, or else the natural order of the pack's classes. Any other `root` gives timm's dataset. A
    URL with no `name` is opened as a pack, and takes ForAugLoader's `cache_dir` and `storage_options`.
    """
    if _is_for_timm(name, root):
        return timm.data.create_dataset(name, root, *args, **kwargs)
    require_version(timm, "0.9.16")
    given, _ = bind(timm.data.create_dataset, (*_HONOURED, *URL_OPTIONS), (name, root, *args), kwargs)
    pack, split = open_packs(given["root"], None, *map(given.get, URL_OPTIONS)), given["split"]
    if given["search_split"] and split not in pack.splits:
        synonyms = (each for group in _SPLIT_SYNONYMS if split in group for each in group)
        split = next((each for each in synonyms if each in pack.splits), split)
    if given["class_map"]:
        class_to_idx = _read_class_map(given["class_map"], pack)
    else:
        class_to_idx = {each: label for label, each in enumerate(sorted(pack.classes, key=natural_key))}
    return PackDataset(pack, split, class_to_idx, given["seed"])


def _is_for_timm(name: str, root: Any) -> bool:
    if isinstance(root, list | tuple):  # several packs
        return False
    if root is None or is_url(root) or not (folder := Path(root).expanduser()).exists():
        return bool(name)  # a named dataset may be downloaded or streamed
    return not any(any(folder.glob(pattern)) for pattern in _NOT_FOR_TIMM)


def _read_class_map(source: Any, pack: Pack | JoinedPack) -> dict[str, int]:
    """As in timm, the map may name classes that the pack lacks, and leave out some that it has."""
    from timm.data.readers.class_map import load_class_map  # late import: an old timm fails the version check first

    class_map = load_class_map(source, str(pack.path))
    left_out = [repr(name) for name in pack.classes if name not in class_map]
    if len(left_out) == len(pack.classes):
        raise UsageError(f"--class-map names no class of {pack.path}. Use its class names: {first_few(left_out)}.")
    if left_out:
        logging.getLogger("dali_foraug").info("--class-map leaves out the images of %s.", first_few(left_out))
    return {name: count_from_zero(f"class_map[{name!r}]", label) for name, label in class_map.items()}
