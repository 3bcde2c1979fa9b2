"""A split of a pack, under the labels that timm would give it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import timm.data
from timm.data.readers.class_map import load_class_map
from timm.utils import natural_key

from ...checks import count_from_zero
from ...errors import UsageError
from ...messages import first_few
from ...pack import Pack
from ...plan.selection import Selection
from .keywords import bind

# The last two are hints for timm's streaming readers.
_HONOURED = ("root", "split", "search_split", "class_map", "seed", "is_training", "batch_size")
_SPLIT_SYNONYMS = (("train", "training"), ("val", "valid", "validation", "eval", "evaluation"))


@dataclass(frozen=True)
class PackDataset:
    """What `create_dataset` tells `create_loader`. It serves no images itself."""

    pack: Pack
    split: str
    class_to_idx: Mapping[str, int]
    seed: int
    transform = None  # timm's AugMixDataset reads it

    def __len__(self) -> int:
        return len(self._selection)

    def filenames(self, basename: bool = False) -> list[str]:
        """In the order of evaluation. A pack keeps no extensions, so each has ImageNet's, as `--real-labels` needs."""
        keys = self._selection.keys_of(range(len(self)))
        return [f"{key.rpartition('/')[2] if basename else key}.JPEG" for key in keys]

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


def create_dataset(*args: Any, **kwargs: Any) -> PackDataset:
    """Takes the arguments of `timm.data.create_dataset`, with a pack as `root`, and honours each or refuses it by name.

    Labels follow `class_map`, or else the natural order of the pack's classes.
    """
    given, _ = bind(timm.data.create_dataset, _HONOURED, args, kwargs)
    pack, split = Pack(given["root"]), given["split"]
    if given["search_split"] and split not in pack.splits:
        synonyms = (name for names in _SPLIT_SYNONYMS if split in names for name in names)
        split = next((name for name in synonyms if name in pack.splits), split)
    if given["class_map"]:
        class_to_idx = _read_class_map(given["class_map"], pack)
    else:
        class_to_idx = {name: label for label, name in enumerate(sorted(pack.classes, key=natural_key))}
    return PackDataset(pack, split, class_to_idx, given["seed"])


def _read_class_map(source: Any, pack: Pack) -> dict[str, int]:
    """As in timm, the map may name classes that the pack lacks, and leave out some that it has."""
    class_map = load_class_map(source, str(pack.path))
    left_out = [repr(name) for name in pack.classes if name not in class_map]
    if len(left_out) == len(pack.classes):
        raise UsageError(f"class_map names no class of {pack.path}. Use its class names: {first_few(left_out)}.")
    if left_out:
        logging.getLogger("dali_foraug").warning("class_map leaves out the images of %s.", first_few(left_out))
    return {name: count_from_zero(f"class_map[{name!r}]", label) for name, label in class_map.items()}
