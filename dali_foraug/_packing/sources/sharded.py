"""What WebDataset's and Hugging Face's shards share: splits and numbers in the files' names."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..._labels.files import split_in
from ..._support.messages import first_few
from ...errors import UsageError
from .numbered import NumberedSource

_NUMBERED_SHARD = re.compile(r"(.*?)(\d+)(?:-of-(\d+)(?:-[0-9a-f]+)?)?(?:\.[a-z]+)*")
_MOST_SHARDS = 100_000  # higher numbers are dates or sizes


class ShardedSource(NumberedSource):
    def __init__(self, root: Path, shards: list[Path]) -> None:
        by_split: dict[str | None, list[Path]] = {}
        for path in shards:
            by_split.setdefault(_split_of(path, root), []).append(path)
        self._shards = {split: paths for split, paths in by_split.items() if split} or {"train": shards}
        super().__init__(root, list(self._shards), is_unsplit=by_split.keys() == {None})
        for split, paths in self._shards.items() if root.is_dir() else ():
            self.known += paths + [path.with_suffix(".parquet") for path in paths if path.stem.isdecimal()]
            for series in _series(split, paths, root):
                self.gaps.add("shards that are missing", _missing(series), "Finish the download.")


def _split_of(shard: Path, root: Path) -> str | None:
    """Returns the split in the shard's file name, or else in the name of its nearest folder that has one."""
    folders = [folder for folder in shard.parents if root in folder.parents] or [shard.parent]
    named = [(split, place) for place in (shard, *folders) if (split := split_in(place.name))]
    if others := [place.name for split, place in named if split != named[0][0] and root in place.parents]:
        raise UsageError(f"{shard} is named for {named[0][0]}, and lies in {others[0]}. Rename one or the other.")
    return named[0][0] if named else None


def _series(split: str, paths: list[Path], root: Path) -> list[list[Path]]:
    """Groups the shards that are in one folder, and named alike but for a number."""
    series: dict[tuple[Path, str, str | None], list[Path]] = {}
    for path in paths:
        match = _NUMBERED_SHARD.fullmatch(path.name)
        series.setdefault((path.parent, match[1], match[3]) if match else (path, "", None), []).append(path)
    # A name such as NAME-00000-of-00003 means that three shards make up the whole split NAME. And test_hard beside
    # test is a benchmark of its own, whereas more training shards are just more.
    whole = [str(own[0].relative_to(root)) for (_, _, count), own in series.items() if count or split != "train"]
    if len(whole) > 1:
        raise UsageError(
            f"{first_few(whole)} in {root} each begin a whole split, and would all be {split}. Move all but one series "
            "away. To join them, name them alike but for a number."
        )
    return list(series.values())


def _missing(series: list[Path]) -> Iterator[str]:
    if not (matches := [match for path in series if (match := _NUMBERED_SHARD.fullmatch(path.name))]):
        return
    numbers, (_, digits, count) = {int(match[2]) for match in matches}, matches[0].groups()
    first = 1 if 0 not in numbers and (not count or int(count) in numbers) else 0
    expected = range(first, first + int(count)) if count else range(first, max(numbers) + 1)
    # The 2017 of train2017.tar does not count shards.
    is_counted = count or digits.startswith("0") or max(numbers) <= 2 * len(numbers)
    if is_counted and expected.stop < _MOST_SHARDS:
        yield from (f"number {number} beside {series[0]}" for number in expected if number not in numbers)
