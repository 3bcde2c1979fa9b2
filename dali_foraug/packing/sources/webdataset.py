"""WebDataset's shards: tars in which the members of a sample follow each other, and share their name up to a dot."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from ...errors import UsageError
from ...names.files import is_hidden, is_image_name, stem_of, suffix_of
from ...names.spelling import composed
from ..image_files import BadImage
from .base import Record
from .files import location
from .sharded import ShardedSource
from .tars import TarMember, list_tar

_CLASS_NAMES = "classnames.txt"
_IMAGENET_STEM = re.compile(r"(n\d{8})_\d+")


class WebDataset(ShardedSource):
    """The label is in KEY.cls, or else in KEY.json, whose "filename" also gives the image its name."""

    layout = "WebDataset shards"

    def __init__(self, root: Path, shards: list[Path]) -> None:
        super().__init__(root, shards)
        if (path := root / _CLASS_NAMES).is_file():
            try:
                self._stated_names = [line.strip() for line in path.read_text("utf-8-sig").rstrip().splitlines()]
            except UnicodeError:
                raise UsageError(f"{path} is not text in UTF-8. Save it with that encoding.") from None

    def records(self, split: str) -> Iterator[Record]:
        for path in self._shards[split]:
            members = (each for each in list_tar(path) if not is_hidden(each.name.rpartition("/")[2]))
            for key, sample in groupby(members, lambda member: _key_and_field(member)[0]):
                fields: dict[str, TarMember] = {}
                for member in sample:
                    if fields.setdefault(_key_and_field(member)[1], member) != member:
                        raise UsageError(
                            f"{path} holds {member.name} twice. Write it again with a key for each sample."
                        )
                if record := self._record(key, fields):
                    yield record

    def _record(self, key: str, sample: dict[str, TarMember]) -> Record | None:
        # Of several images, such as KEY.jpg and KEY.seg.png, the photo is the JPEG with the plainest name.
        images = sorted((f for f in sample if is_image_name(f"_.{f}")), key=lambda f: ("." in f, f[0] != "j"))
        for field in images[1:] if images else sample:
            self.passed_over[f".{field}" if field else ""] += 1
        if not images:
            return None
        image, facts = sample[images[0]], _parse_json(sample["json"]) if "json" in sample else {}
        name = facts.get("filename")
        stem = stem_of(name.rpartition("/")[2]) if isinstance(name, str) and suffix_of(name) else composed(key)
        stem = stem.rpartition("/")[2]
        label = _read(sample["cls"]).decode("utf-8", "replace").strip() if "cls" in sample else facts.get("label")
        if isinstance(label, str) and re.fullmatch(r"-?[0-9]{1,18}", label):
            label = int(label)
        named = None if self._stated_names else _IMAGENET_STEM.fullmatch(stem)
        return Record(self._class_key(label, named[1] if named else None, location(image)), stem, "original", image)


def _key_and_field(member: TarMember) -> tuple[str, str]:
    folder, slash, name = member.name.rpartition("/")
    stem, _, field = name.partition(".")
    return folder + slash + stem, field.lower()


def _read(member: TarMember) -> bytes:
    try:
        return member.read()
    except BadImage as error:
        raise UsageError(f"cannot use {location(member)}: {error}. Download or copy that shard again.") from error


def _parse_json(member: TarMember) -> dict[str, object]:
    try:
        facts = json.loads(_read(member))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{location(member)} is not valid JSON. Download or copy that shard again.") from error
    return facts if isinstance(facts, dict) else {}
