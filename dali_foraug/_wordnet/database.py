"""Opens WordNet through NLTK, and relates its nouns to ImageNet's 1,000 classes."""

import io
import os
import re
import warnings
from functools import cache
from pathlib import Path
from typing import Any

from .._support.messages import first_line
from ..errors import SetupError, UsageError, require

_SYSTEM_FOLDER = Path("/usr/share/wordnet")  # Debian's and Ubuntu's wordnet-base
_LEXICOGRAPHER_FILES = 45


def open_wordnet(folder: str | os.PathLike[str] | None = None) -> Any:
    """Returns NLTK's reader of WordNet 3.0: the copy in `folder`, or else NLTK's download or the system's.

    Raises SetupError if no folder is given and there is no copy, and UsageError if `folder` holds none.
    """
    nltk = require("nltk", "segment")
    if folder is not None:
        if not Path(folder, "data.noun").is_file():
            raise UsageError(f"{folder} is not a WordNet folder. Name the folder that holds WordNet 3.0's data.noun.")
        return _read(str(Path(folder).resolve()))
    for resource in ("corpora/wordnet/", "corpora/wordnet.zip/wordnet/"):
        try:
            location = nltk.data.find(resource)
        except LookupError:
            continue
        return _read(f"{location}/")  # a folder inside a zip needs the slash
    if (_SYSTEM_FOLDER / "data.noun").is_file():
        return _read(str(_SYSTEM_FOLDER))
    raise SetupError("the WordNet corpus is not installed. Fetch it with: python -m nltk.downloader wordnet")


@cache
def _read(location: str) -> Any:
    import nltk
    from nltk.corpus.reader.wordnet import WordNetCorpusReader

    class EnglishReader(WordNetCorpusReader):
        def open(self, file: str) -> Any:
            if file == "lexnames":  # Debian's copy lacks this list, whose names we never use
                return io.StringIO("".join(f"{number} file{number} 0\n" for number in range(_LEXICOGRAPHER_FILES)))
            return super().open(file)

        def map_wn(self, version: str = "wordnet") -> None:
            """Skips NLTK's synset map, which only other languages need, is slow, and requires NLTK's own download."""

    if Path(location).is_dir():
        nltk.data.path.append(location)  # NLTK reads only folders on its path
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The multilingual functions")
        try:
            reader = EnglishReader(location, None)
            version = reader.get_version()
        except Exception as error:  # NLTK raises many exception types for a missing or damaged file
            raise UsageError(f"{location} is not a whole WordNet ({first_line(error)}). Copy it again.") from None
    if version != "3.0":
        raise UsageError(f"{location} holds WordNet {version}, but ImageNet's ids are those of 3.0. Use a copy of 3.0.")
    return reader


def is_wordnet_id(name: str) -> bool:
    return re.fullmatch(r"n[0-9]{8}", name) is not None


def wordnet_id(synset: Any) -> str:
    return f"n{synset.offset():08d}"


def synset_of(wordnet: Any, noun_id: str) -> Any | None:
    """The synset of an id such as n02389026, or None if WordNet has none."""
    if not is_wordnet_id(noun_id):
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No WordNet synset found")
        return wordnet.synset_from_pos_and_offset("n", int(noun_id[1:]))


@cache
def imagenet_ids() -> tuple[str, ...]:
    """The WordNet ids of an ImageNet-1k classifier's outputs, in order."""
    return tuple(require("timm.data", "segment").ImageNetInfo("imagenet-1k").label_names())


def imagenet_positions(wordnet: Any, noun_id: str) -> list[int]:
    """The outputs of an ImageNet-1k classifier that are this noun or a kind of it; empty if there are none."""
    return list(_positions_by_ancestor(wordnet).get(noun_id, ()))


@cache
def _positions_by_ancestor(wordnet: Any) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, class_id in enumerate(imagenet_ids()):
        paths = wordnet.synset_from_pos_and_offset("n", int(class_id[1:])).hypernym_paths()
        for ancestor in {wordnet_id(synset) for path in paths for synset in path}:
            positions.setdefault(ancestor, []).append(position)
    return positions
