"""The interface that each source layout implements."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import NamedTuple

from ..._cutouts.currency import PackedPair
from ..._labels.files import is_hidden, is_image_name, suffix_of
from ..._labels.folders import Found
from ..._labels.gaps import Gaps
from .files import File, LooseFile
from .ratios import Ratios
from .tars import GzipReader

ONE_CLASS = "unlabelled"  # the class of every photo that is packed with --unlabelled
TEXT_SUFFIXES = {".txt", ".json", ".xml", ".csv", ".cls", ".md", ".yaml", ".xmp"}


class SourceRecord(NamedTuple):
    """One file of a source."""

    class_key: str | int | None  # a name, a position in `Source.numbered_classes`, or None if it has no label
    stem: str
    part: str  # "original", "background", "foreground", or "patch", from which the last two are rebuilt
    file: File
    found: Found | None = None  # for a file in a folder, which links may reach again


class Source(ABC):
    """A data set in one layout. It lists files without reading images, and never writes. Use it from one thread.

    The constructor finds the splits. Both the constructor and `records` raise UsageError if the layout is invalid.
    """

    layout: str  # the layout's name in messages
    has_pairs = False
    labels_remedy = "Sort them into class folders, or give --labels with a CSV file of file and class."
    splits_remedy = "Give the folder that holds train, val and test, or give --labels with a split column."
    is_sequential = False  # whether its files are best read in the order of `records`
    states_splits = False  # whether each image's split is given, whatever folders its name has
    is_folder = True  # whether `path`, if it is a folder, may hold images that `records` does not reach
    is_unlabelled = False  # if set before `records`, labels are skipped where possible and all photos are ONE_CLASS

    def __init__(self, path: Path, splits: list[str], *, is_unsplit: bool = False) -> None:
        self.path, self.splits = path, splits
        self.is_unsplit = is_unsplit  # whether no folder or file in it names a split
        self.folders: list[Path] = []  # where any new subfolder would be read as part of the source
        self.known: list[Path] = []  # other files and folders that belong to the layout, even if they give no record
        self.gaps = Gaps()
        self.others: list[LooseFile] = []  # the files among the images that are neither images nor text by their names
        self.passed_over: Counter[str] = Counter()  # counts the files that are not images, by suffix
        self._gzip = GzipReader()

    @abstractmethod
    def records(self, split: str) -> Iterator[SourceRecord]:
        """Yields the split's files, in the same order on every run. Call it once for each split."""

    def numbered_classes(self) -> list[str] | None:
        """The names in label order, if the source numbers its classes. Call it after `records`."""
        return None

    def part_folders(self, split: str) -> dict[str, Path]:
        """Maps each part to the folder of its classes, for ImageFolder and ForNet folders, which other loaders read."""
        return {}

    def is_upright(self) -> bool:
        """Whether photos are turned as their EXIF data asks, by default. ForNet was cut from the stored pixels."""
        return not self.has_pairs

    def ratios(self, split: str) -> Ratios | None:
        return None

    def rejected(self) -> Set[str]:
        """The "split/class/stem" of each pair to leave out."""
        return frozenset()

    def check_pairs(self, pairs: Iterable[PackedPair]) -> None:
        """Raises UsageError if the source's own records show that these pairs must not be packed."""
        return None

    def doubtful(self) -> Set[str] | None:
        """Returns the keys of the pairs that `segment` flagged as doubtful, or None if the source has no journal."""
        return None

    def fetch(self, file: File) -> File:
        """The file in a form that a worker can read. Calls come in the order of `records` if `is_sequential`."""
        return self._gzip.fetch(file)

    def _takes(self, name: str, path: str | None = None) -> bool:
        """Whether a name below `path` is an image's. Other visible files are noted, to be accounted for."""
        if is_image_name(name):
            return True
        if not is_hidden(name.rpartition("/")[2]):
            self._pass_over(LooseFile(path or str(self.path), name))
        return False

    def _pass_over(self, file: File) -> None:
        self.passed_over[suffix := suffix_of(file.name)] += 1
        if suffix not in TEXT_SUFFIXES:
            self.others.append(LooseFile(file.path, file.name))
