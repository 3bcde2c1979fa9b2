"""WebDataset's shards: tars in which the members of a sample follow each other, and share their name up to a dot."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from ..._labels.files import is_hidden, is_image_name, stem_of, suffix_of
from ..._labels.folders import walk
from ..._support.messages import first_few, first_line
from ..._support.spelling import composed
from ...errors import UsageError
from ..image_files import BadImage
from .base import ONE_CLASS, SourceRecord
from .files import File, LooseFile, location
from .numbered import checked_name
from .sharded import ShardedSource
from .tars import TarMember, list_tar

_CLASS_NAMES = "classnames.txt"
_IMAGENET_STEM = re.compile(r"(n\d{8})_\d+")
_MOST_LABEL_BYTES = 16 << 20  # of a KEY.cls or KEY.json
_ANNOTATION = (True, True)  # the rank of such as KEY.seg.png


class WebDataset(ShardedSource):
    """The label is in KEY.cls, or else in KEY.json, whose "filename" also gives the image its name.

    A shard may also be a folder of such files, as img2dataset writes by default.
    """

    layout = "WebDataset shards"
    labels_remedy = (
        "Each sample needs a KEY.cls, or a label in its KEY.json, which img2dataset writes with "
        "--save_additional_columns '[\"label\"]'. Or extract the tars, and give the folder of photos, with --labels if "
        "they are not in class folders."
    )
    splits_remedy = "A shard's own name says its split: make a tar of each split's folder, such as val.tar."

    def __init__(self, root: Path, shards: list[Path]) -> None:
        super().__init__(root, shards)
        if (path := root / _CLASS_NAMES).is_file():
            try:
                self._stated_names = [line.strip() for line in path.read_text("utf-8-sig").rstrip().splitlines()]
            except UnicodeError:
                raise UsageError(f"{path} is not text in UTF-8. Save it with that encoding.") from None

    def records(self, split: str) -> Iterator[SourceRecord]:
        for path in self._shards[split]:
            yield from self._records_in(path)

    def _records_in(self, path: Path) -> Iterator[SourceRecord]:
        lone_images: set[str] = set()
        lone_labels: set[str] = set()
        for key, sample in _samples(path):
            if record := self._record(key, sample):
                if record.class_key is None:
                    lone_images.add(key)
                yield record
            elif _holds_label(sample):
                lone_labels.add(key)
        if parted := sorted(lone_images & lone_labels):
            raise UsageError(
                f"{path} is out of order: the image and the label of {first_few(parted)} do not follow each other, as "
                "WebDataset needs. Extract it, and make it again with tar --sort=name."
            )

    def _record(self, key: str, sample: dict[str, File]) -> SourceRecord | None:
        images = sorted((field for field in sample if is_image_name(f"_.{field}")), key=_rank)
        if not images:
            for file in sample.values():
                self._pass_over(file)
            return None
        image, facts = sample[images[0]], _parse_json(sample["json"]) if "json" in sample else {}
        where = location(image)
        if len(images) > 1 and _rank(images[0]) == _rank(images[1]):
            raise UsageError(
                f"{where} is in one sample with the images {first_few(images)}, since a key ends at its first dot, and "
                "any could be its photo. Write the shards again with each photo as KEY.jpg or KEY.png, or extract the "
                "tar, and give that folder."
            )
        others = [location(sample[field]) for field in images[1:] if _rank(field) != _ANNOTATION]
        self.gaps.add("further images of a sample", others, "Write the shards again with a key for each photo.")
        name = facts.get("filename")
        stem = stem_of(checked_name(name, where)) if isinstance(name, str) and suffix_of(name) else composed(key)
        stem = stem.rpartition("/")[2]
        if self.is_unlabelled:
            return SourceRecord(ONE_CLASS, stem, "original", image)
        named = None if self._stated_names else _IMAGENET_STEM.fullmatch(stem)
        label = self._label(sample, images, _number_or_name(facts.get("label")), where)
        return SourceRecord(self._class_key(label, named[1] if named else None, where), stem, "original", image)

    def _label(self, sample: dict[str, File], images: list[str], in_json: object, where: str) -> object:
        fields = _label_fields(sample)
        chosen = "cls" if "cls" in fields else fields[0] if fields and in_json is None else None
        # Members such as frame.1.jpg, frame.2.jpg and frame.2.cls share one key, but may be meant as two samples.
        if chosen and chosen != "cls" and (len(fields) > 1 or (len(images) > 1 and "." in images[0])):
            raise UsageError(
                f"{where} is in one sample with the images {first_few(images)} and the labels {first_few(fields)}, "
                "since a key ends at its first dot. Write the shards again with a key for each photo, and its label "
                "as KEY.cls."
            )
        label = _number_or_name(_parse_text(sample[chosen])) if chosen else in_json
        if type(in_json) is type(label) and in_json != label:
            raise UsageError(
                f"{where} has the label {str(label)[:60]!r} in its .{chosen}, and {str(in_json)[:60]!r} in its .json. "
                "Write the shards again with one of them."
            )
        return label


def _rank(field: str) -> tuple[bool, bool]:
    """Of a sample's images, the photo is the one with a single extension, or else the JPEG."""
    return "." in field, not field.endswith(("jpg", "jpeg"))


def _samples(shard: Path) -> Iterator[tuple[str, dict[str, File]]]:
    """Yields each sample's key, and its files by field, which is the part of a name after the first dot."""
    members: Iterator[File]
    if shard.is_dir():
        members = (LooseFile(str(shard), name) for name in walk(shard))
    else:
        members = list_tar(shard, read=(".cls", ".json"), most=_MOST_LABEL_BYTES)
    visible = (each for each in members if not is_hidden(each.name.rpartition("/")[2]))
    for key, sample in groupby(visible, lambda member: _key_and_field(member)[0]):
        fields: dict[str, File] = {}
        for member in sample:
            if fields.setdefault(_key_and_field(member)[1], member) != member:
                raise UsageError(f"{shard} holds {member.name} twice. Write it again with a key for each sample.")
        yield key, fields


def _key_and_field(member: File) -> tuple[str, str]:
    folder, slash, name = member.name.rpartition("/")
    stem, _, field = name.partition(".")
    return folder + slash + stem, field.lower()


def _label_fields(sample: dict[str, File]) -> list[str]:
    return [field for field in sample if field.rpartition(".")[2] == "cls"]  # "cls", or such as "output.cls"


def _holds_label(sample: dict[str, File]) -> bool:
    try:
        return bool(_label_fields(sample)) or ("json" in sample and "label" in _parse_json(sample["json"]))
    except UsageError:  # a JSON file that belongs to no image may be anything
        return False


def _number_or_name(label: object) -> object:
    return int(label) if isinstance(label, str) and re.fullmatch(r"-?[0-9]{1,18}", label) else label


def _read(member: File) -> bytes:
    if isinstance(member, TarMember) and member.data is None:
        raise UsageError(
            f"{location(member)} is past the limit of {_MOST_LABEL_BYTES >> 20} MiB for labels. Make the tar again "
            "with a smaller one."
        )
    try:
        return member.read()
    except BadImage as error:
        raise UsageError(f"cannot use {location(member)}: {error}. Download or copy that shard again.") from error


def _parse_text(member: File) -> str:
    try:
        return _read(member).decode("utf-8-sig").strip()
    except UnicodeError:
        raise UsageError(f"{location(member)} is not text in UTF-8. Write that shard again in that encoding.") from None


def _parse_json(member: File) -> dict[str, object]:
    data = _read(member)
    try:
        facts = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"cannot read {location(member)} as JSON ({first_line(error)}). Download or write that shard again."
        ) from error
    return facts if isinstance(facts, dict) else {}
