"""What WebDataset's and Hugging Face's shards share: splits in the files' names, and classes that are numbers."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from ..._labels.files import as_class_name, split_in
from ..._support.messages import first_few
from ..._support.spelling import composed
from ...errors import UsageError
from ...pack.keys import encode_name
from .base import Source

log = logging.getLogger("dali_foraug")

_MOST_CLASSES = 1_000_000
_LONGEST_NAME = 4096
_NUMBERED_SHARD = re.compile(r"(.*?)(\d+)(?:-of-(\d+)(?:-[0-9a-f]+)?)?(?:\.[a-z]+)*")


class ShardedSource(Source):
    """A source of shards. Numeric labels are kept, so that they match models that were trained on those shards."""

    is_sequential = True

    def __init__(self, root: Path, shards: list[Path]) -> None:
        by_split: dict[str | None, list[Path]] = {}
        for path in shards:
            by_split.setdefault(_split_of(path, root), []).append(path)
        self._shards = {split: paths for split, paths in by_split.items() if split} or {"train": shards}
        super().__init__(root, list(self._shards), is_unsplit=by_split.keys() == {None})
        if None in by_split and not self.is_unsplit:
            unsplit = [path.name for path in by_split[None]]
            log.warning("passing over shards in %s that are not train, val or test: %s", root, first_few(unsplit))
        for split, paths in self._shards.items() if root.is_dir() else ():
            _check_series(split, paths, root)
        self._stated_names: list[str] = []
        self._ids: dict[int, set[str]] = {}  # for each label seen, the WordNet ids in its files' names
        self._texts: dict[str, str] = {}  # for each class with a text label, that label as written

    def numbered_classes(self) -> list[str] | None:
        if not self._ids:
            if self._texts and self._stated_names:
                log.warning("the labels in %s are names, so its list of class names does not number them", self.path)
            return None
        names = self._stated_names or [str(number) for number in range(max(self._ids) + 1)]
        ids = {label: min(found) for label, found in self._ids.items() if len(found) == 1}
        if len(set(ids.values())) == len(self._ids):
            names = [ids.get(label, name) for label, name in enumerate(names)]
        labels: dict[str, int] = {}
        for label, name in enumerate(map(as_class_name, names)):
            while name in labels:  # ImageNet has two classes named "crane"
                name = f"{name} ({label})"
            labels[name] = label
        return list(labels)

    def _class_key(self, label: object, wordnet_id: str | None, where: str) -> str | int | None:
        """Returns the class name or number for a label. `wordnet_id` is the id in the file's name, if any."""
        if label is None or label in ("", -1):
            return None
        limit = len(self._stated_names) or _MOST_CLASSES
        if isinstance(label, str) and not self._ids:
            text = composed(checked_name(label, where))
            if (first := self._texts.setdefault(name := as_class_name(text), text)) != text:
                raise UsageError(
                    f"{where} has the label {text!r}, and another image has {first!r}. Both would be the class "
                    f"{name!r}. Rename one."
                )
            return name
        if not isinstance(label, int) or not 0 <= label < limit or self._texts:
            raise UsageError(
                f"{where} has the label {str(label)[:60]!r}. Labels must all be names, or all be whole numbers from 0 "
                f"to {limit - 1:,}."
            )
        ids = self._ids.setdefault(int(label), set())
        if wordnet_id and len(ids) < 2:
            ids.add(wordnet_id)
        return int(label)


def checked_name(name: str, where: str) -> str:
    """Validates a name from a shard's metadata, which can hold text that is impossible in a file name."""
    with suppress(UnicodeError):
        if len(encode_name(name)) <= _LONGEST_NAME:
            return name
    raise UsageError(
        f"{where} has the name or label {name[:60]!a}, which is not valid Unicode or is past the limit of "
        f"{_LONGEST_NAME:,} bytes. Write that shard again with another."
    )


def _split_of(shard: Path, root: Path) -> str | None:
    """Returns the split in the shard's file name, or else in the name of its nearest folder that has one."""
    folders = [folder for folder in shard.parents if root in folder.parents] or [shard.parent]
    named = [(split, place) for place in (shard, *folders) if (split := split_in(place.name))]
    if others := [place.name for split, place in named if split != named[0][0] and root in place.parents]:
        log.warning("taking %s for %s, though it lies in %s", shard, named[0][0], others[0])
    return named[0][0] if named else None


def _check_series(split: str, paths: list[Path], root: Path) -> None:
    """A split's shards should be one series: in one folder, and named alike but for a number."""
    matches = [_NUMBERED_SHARD.fullmatch(path.name) for path in paths]
    series: dict[tuple[Path, str, str | None], str] = {}  # each with its first shard
    for path, match in zip(paths, matches, strict=True):
        name, count = (match[1], match[3]) if match else (path.name, None)
        series.setdefault((path.parent, name, count), str(path.relative_to(root)))
    # A name such as NAME-00000-of-00003 means that three shards make up the whole split NAME.
    if len(whole := [first for (_, _, count), first in series.items() if count]) > 1:
        raise UsageError(
            f"{first_few(whole)} in {root} each begin a whole split, and would all be {split}. Move all but one series "
            'away. To join them, take the "-of-" and the count out of their names.'
        )
    if len(series) > 1:
        log.warning("joining shards that are named unlike into %s: %s", split, first_few(list(series.values())))
    elif all(matches):
        _warn_of_gaps(paths[0], list(filter(None, matches)))


def _warn_of_gaps(first_path: Path, matches: list[re.Match[str]]) -> None:
    numbers = {int(match[2]) for match in matches}
    first = 1 if 0 not in numbers and (not matches[0][3] or int(matches[0][3]) in numbers) else 0
    expected = range(first, first + int(matches[0][3])) if matches[0][3] else range(first, max(numbers) + 1)
    # Much higher numbers are dates or sizes.
    if expected.stop < 100_000 and (missing := [str(number) for number in expected if number not in numbers]):
        log.warning("packing without shards that are missing beside %s: number %s", first_path, first_few(missing))
