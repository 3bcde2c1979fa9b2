"""What WebDataset's and Hugging Face's shards share: splits in the files' names, and classes that are numbers."""

import logging
import re
from pathlib import Path

from ...errors import UsageError
from ...messages import first_few
from ...names.files import as_class_name, split_in
from .base import Source

log = logging.getLogger("dali_foraug")

_MOST_CLASSES = 1_000_000
_NUMBERED_SHARD = re.compile(r"(.*?)(\d+)(?:-of-(\d+)(?:-[0-9a-f]+)?)?\.[a-z]+")


class ShardedSource(Source):
    """Its labels stay the shards' own numbers, so that they fit whatever was trained on those shards."""

    is_sequential = True
    labels_remedy = "Each sample needs a KEY.cls in WebDataset, or a label in Parquet. Extract any other tar."

    def __init__(self, root: Path, shards: list[Path]) -> None:
        by_split: dict[str | None, list[Path]] = {}
        for path in shards:
            by_split.setdefault(split_in(path.name) or split_in(path.parent.name), []).append(path)
        self._shards = {split: paths for split, paths in by_split.items() if split} or {"train": shards}
        super().__init__(root, list(self._shards), is_unsplit=by_split.keys() == {None})
        if None in by_split and not self.is_unsplit:
            unsplit = [path.name for path in by_split[None]]
            log.warning("passing over shards in %s that are not train, val or test: %s", root, first_few(unsplit))
        for paths in self._shards.values() if root.is_dir() else ():
            _warn_of_gaps(paths)
        self._stated_names: list[str] = []
        self._ids: dict[int, set[str]] = {}  # for each label seen, the WordNet ids in its files' names
        self._has_text_labels = False

    def numbered_classes(self) -> list[str] | None:
        if not self._ids:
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
        """`wordnet_id` is what the file's name says of its class."""
        if label is None or label in ("", -1):
            return None
        limit = len(self._stated_names) or _MOST_CLASSES
        if isinstance(label, str) and not self._ids:
            self._has_text_labels = True
            return as_class_name(label)
        if not isinstance(label, int) or not 0 <= label < limit or self._has_text_labels:
            raise UsageError(
                f"{where} has the label {str(label)[:60]!r}. Labels must all be names, or all be whole numbers from 0 "
                f"to {limit - 1:,}."
            )
        ids = self._ids.setdefault(int(label), set())
        if wordnet_id and len(ids) < 2:
            ids.add(wordnet_id)
        return int(label)


def _warn_of_gaps(paths: list[Path]) -> None:
    matches = [match for path in paths if (match := _NUMBERED_SHARD.fullmatch(path.name))]
    if len(matches) < len(paths) or len({match[1] for match in matches}) > 1:
        return
    numbers = {int(match[2]) for match in matches}
    first = 1 if 0 not in numbers and (not matches[0][3] or int(matches[0][3]) in numbers) else 0
    expected = range(first, first + int(matches[0][3])) if matches[0][3] else range(first, max(numbers) + 1)
    # Much higher numbers are dates or sizes.
    if expected.stop < 100_000 and (missing := [str(number) for number in expected if number not in numbers]):
        log.warning("packing without shards that are missing beside %s: number %s", paths[0], first_few(missing))
