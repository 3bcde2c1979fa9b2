"""Several packs as one data set, and a pack of photos as its backgrounds."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import combinations, count
from pathlib import Path
from typing import Any

import numpy as np

from .._support.messages import first_few
from .._support.spelling import pack_spellings
from .._support.urls import is_url, without_secrets
from ..errors import PackError, UsageError
from .joined_split import JoinedSplit, Member
from .reader import Pack, Split, as_pack
from .storage import Storage, packs_kept_open

log = logging.getLogger("dali_foraug")

OnePack = Pack | str | os.PathLike[str]


class JoinedPack:
    """Presents several packs as one Pack to planning and reading. It copies nothing, and any thread may use it.

    The first member's classes keep their labels, and each further member adds its new names in its own order.
    `backgrounds` adds no class.
    """

    def __init__(self, members: Sequence[Pack], backgrounds: Pack | None) -> None:
        for first, second in combinations(members, 2):
            if set(_lineage(first)) & set(_lineage(second)):
                raise UsageError(
                    f"{first.location} and {second.location} are the same pack. "
                    "Give it once, and use weights to draw its images more often."
                )
        self.members, self.backgrounds = list(members), backgrounds
        self.path = first_few([each.location for each in members])  # for messages
        self.fingerprint = "+".join(each.fingerprint for each in members)
        self.splits = list(dict.fromkeys(name for each in members for name in each.splits))
        labels: dict[str, int] = {}
        self._labels = []  # for each member, a map from its labels to the joined labels
        for each in members:
            spellings = pack_spellings(each.classes, list(labels))
            joined = [labels.setdefault(spellings[name], len(labels)) for name in each.classes]
            self._labels.append(np.array(joined, np.uint32))
        self.classes = list(labels)

    def stage(self, split: str) -> None:
        """Calls `Pack.stage` on each pack with shards for the split. An unknown name is left for `split` to reject."""
        if isinstance(split, str) and split in self.splits:
            for pack, name in self._sources(split):
                pack.stage(name)

    def split(self, name: str) -> JoinedSplit:
        """A member that lacks the split still has its classes counted, so that every split has the same labels."""
        if not isinstance(name, str) or name not in self.splits:
            raise PackError(f"there is no split {name!r} in {self.path}. Choose one of: {', '.join(self.splits)}.")
        numbers = count()

        def opened(pack: Pack, own_name: str) -> Split:
            split = pack.split(own_name)
            if next(numbers) >= packs_kept_open():
                split._storage.keep_no_files()
            return split

        photos = opened(self.backgrounds, _split_of_photos(self.backgrounds, name)) if self.backgrounds else None
        members = []
        for pack, labels in zip(self.members, self._labels, strict=True):
            if name in pack.splits:
                members.append(Member(opened(pack, name), labels))
            else:
                log.warning("%s has no split %r, and adds its classes but no images.", pack.location, name)
        return JoinedSplit(name, members, photos, self.storage(name))

    def storage(self, split: str) -> Storage:
        """Returns a new Storage over the shards of all members and then of the backgrounds, numbered in that order."""
        sources = self._sources(split)
        paths = [path for pack, name in sources for path in pack.storage(name).shard_paths]
        return Storage(Path(), list(map(str, paths)), len(sources))

    def _sources(self, split: str) -> list[tuple[Pack, str]]:
        """Each pack that has shards for this split, with the name of its own split that holds them."""
        photos = [(self.backgrounds, _split_of_photos(self.backgrounds, split))] if self.backgrounds else []
        return [(each, split) for each in self.members if split in each.splits] + photos


Packs = OnePack | Sequence[OnePack] | JoinedPack


def open_packs(
    pack: Packs,
    backgrounds: OnePack | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Pack | JoinedPack:
    """Opens the packs that the loader's arguments of the same names give. A list of one pack counts as that pack."""
    if isinstance(pack, JoinedPack):
        given, backgrounds = list[Any](pack.members), pack.backgrounds if backgrounds is None else backgrounds
    else:
        given = list(pack) if isinstance(pack, list | tuple) else [pack]
    if not given or not all(map(_is_one_pack, given)):
        raise _invalid("pack", pack, "the path of a pack's folder, or a list of such paths")
    if backgrounds is not None and not _is_one_pack(backgrounds):
        raise _invalid("backgrounds", backgrounds, "the path of one pack's folder")
    has_url = any(map(is_url, [*given, backgrounds]))

    def opened(each: OnePack) -> Pack:
        """The cache and storage options apply only to URLs, and are rejected if no pack is a URL."""
        return as_pack(each) if has_url and not is_url(each) else as_pack(each, cache_dir, storage_options)

    members = [opened(each) for each in given]
    try:
        photos = None if backgrounds is None else opened(backgrounds)
    except PackError as error:
        raise PackError(f"backgrounds= cannot be opened: {error}") from error
    return members[0] if len(members) == 1 and not photos else JoinedPack(members, photos)


def packs_in(pack: Pack | JoinedPack) -> dict[str, list[Pack]]:
    """Returns the packs, grouped by the loader argument that named them."""
    if isinstance(pack, Pack):
        return {"pack": [pack], "backgrounds": []}
    return {"pack": pack.members, "backgrounds": [pack.backgrounds] if pack.backgrounds else []}


def is_copy_of(pack: Pack | JoinedPack, argument: str, saved: object) -> bool:
    """Whether a state's `saved` fingerprints match, in order, the argument's packs or the packs they are copies of."""
    packs, fingerprints = packs_in(pack).get(argument, []), str(saved).split("+")
    return len(packs) == len(fingerprints) and all(
        fingerprint in _lineage(each) for each, fingerprint in zip(packs, fingerprints, strict=True)
    )


def _is_one_pack(value: object) -> bool:
    return isinstance(value, Pack | str | os.PathLike)


def _lineage(pack: Pack) -> list[str]:
    return [pack.fingerprint, *pack.manifest.copy_of]


def _invalid(name: str, value: object, wanted: str) -> UsageError:
    """Like `checks.invalid`, but removes credentials from any URLs in the value."""
    return UsageError(f"{name}={without_secrets(repr(value))} is not valid: give {wanted}.")


def _split_of_photos(pack: Pack, served: str) -> str:
    """Picks the split of the same name, to keep validation scenes out of training, or else the pack's only split."""
    if served not in pack.splits and len(pack.splits) > 1:
        raise PackError(
            f"backgrounds={pack.location} has no split {served!r}, and any of {', '.join(pack.splits)} could stand "
            "in. Pack the photos that you want by themselves, and give that pack."
        )
    name = served if served in pack.splits else pack.splits[0]
    if not pack.manifest.splits[name].counts["original"]["stored"]:
        raise PackError(
            f"backgrounds={pack.location} has no whole photos in split {name!r}. Give a pack that was made from a "
            "folder of photos. To draw its infilled backgrounds, list it with the other packs instead."
        )
    return name
