"""Sources whose samples each carry a label, which is a number or a name."""

from contextlib import suppress
from pathlib import Path

from ..._labels.files import as_class_name
from ..._support.messages import first_few
from ..._support.spelling import composed
from ...errors import UsageError
from ...pack.keys import encode_name
from .base import Source

_MOST_CLASSES = 1_000_000
_LONGEST_NAME = 4096


class NumberedSource(Source):
    """Numeric labels are kept, so that they match models that were trained on this source."""

    is_sequential = True

    def __init__(self, path: Path, splits: list[str], *, is_unsplit: bool = False) -> None:
        super().__init__(path, splits, is_unsplit=is_unsplit)
        self._stated_names: list[str] = []
        self._ids: dict[int, set[str]] = {}  # for each label seen, the WordNet ids in its files' names
        self._texts: dict[str, str] = {}  # for each class with a text label, that label as written

    def numbered_classes(self) -> list[str] | None:
        if not self._ids:
            stated = list(dict.fromkeys(map(as_class_name, self._stated_names)))
            if stated and (unknown := sorted(self._texts.keys() - set(stated))):
                raise UsageError(
                    f"{self.path} has labels that its list of class names lacks: {first_few(unknown)}. Add them, or "
                    "remove the list."
                )
            return stated if stated and self._texts else None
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
