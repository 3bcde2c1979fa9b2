"""Turns class folders' names into prompts, through WordNet and the user's own table."""

import logging
import os
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from dali_foraug.errors import SetupError, UsageError
from dali_foraug.spreadsheet import read_table
from dali_foraug.wordnet import imagenet_ids, imagenet_positions, is_wordnet_id, open_wordnet, synset_of, wordnet_id

from .photos import Photo
from .settings import PathLike, Settings
from .stages import Concept, Prompt

log = logging.getLogger("dali_foraug")

_LEVELS = 3
_PHYSICAL_ENTITY = "n00001930"
_WRITE_A_ROW = "--prompts FILE (CSV: class,name,category)"


def describe_classes(photos: Sequence[Photo], settings: Settings) -> dict[str, Concept]:
    names = sorted({photo.class_name for photo in photos})
    if settings.masks is not None:
        return {name: Concept(name, ()) for name in names}
    prompter = settings.prompts
    if prompter is None or isinstance(prompter, str | os.PathLike):
        prompter = WordNetPrompter(prompter, settings.wordnet, settings.require_wordnet)
    return dict(zip(names, prompter.describe(names), strict=True))


class WordNetPrompter:
    def __init__(self, table: PathLike | None, folder: PathLike | None, require_wordnet: bool) -> None:
        self._table = table
        self._folder = folder
        self._require_wordnet = require_wordnet

    def describe(self, class_names: Sequence[str]) -> list[Concept]:
        given = _read_prompts(self._table, class_names) if self._table is not None else {}
        others = [name for name in class_names if name not in given]
        try:
            wordnet = open_wordnet(self._folder)
        except SetupError as error:
            if others and (self._require_wordnet or any(map(is_wordnet_id, others))):
                raise
            log.warning("going on %s, since %s", "with bare class names" if others else "without WordNet", error)
            return [_without_wordnet(name, given.get(name)) for name in class_names]
        synsets = {name: _find_synset(wordnet, name, given.get(name)) for name in class_names}
        if unknown := [name for name in others if synsets[name] is None]:
            if self._require_wordnet or any(map(is_wordnet_id, unknown)):
                raise UsageError(f"WordNet has no noun for {some(unknown)}. Describe each with {_WRITE_A_ROW}.")
            log.warning("WordNet has no noun for %s: using the bare name. %s does better.", some(unknown), _WRITE_A_ROW)
        return [
            Concept(
                name,
                given.get(name) or _hypernym_prompts(synset, None if is_wordnet_id(name) else _singular(wordnet, name)),
                tuple(imagenet_positions(wordnet, wordnet_id(synset))),
            )
            if synset
            else _without_wordnet(name, given.get(name))
            for name, synset in synsets.items()
        ]


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")


def _words(name: str) -> str:
    return " ".join(name.replace("_", " ").split())


def _singular(wordnet: Any, name: str) -> str:
    lemma_name = _words(name).replace(" ", "_").lower()
    base = wordnet.morphy(lemma_name, "n")
    return _words(name if base in (None, lemma_name) else base)


def _without_wordnet(name: str, given: tuple[Prompt, ...] | None) -> Concept:
    outputs = (imagenet_ids().index(name),) if is_wordnet_id(name) and name in imagenet_ids() else ()
    return Concept(name, given or (Prompt(_words(name)),), outputs)


def _hypernym_prompts(synset: Any, name: str | None) -> tuple[Prompt, ...]:
    """A folder's own words are kept: the synset's first lemma for "hot dog" is "frank"."""
    names = [name or _words(synset.lemma_names()[0])]
    while len(names) <= _LEVELS and (parents := synset.hypernyms() or synset.instance_hypernyms()):
        # The deepest is the most telling: a dog is a canine before it is a domestic animal.
        synset = max(parents, key=lambda parent: (parent.max_depth(), -parent.offset()))
        names.append(_words(synset.lemma_names()[0]))
    return tuple(map(Prompt, names, names[1:])) or (Prompt(names[0]),)


def _find_synset(wordnet: Any, class_name: str, given: tuple[Prompt, ...] | None) -> Any | None:
    if synset := synset_of(wordnet, class_name):
        return synset
    prompt = given[0] if given else Prompt(class_name)
    senses = _senses(wordnet, prompt.name)
    if prompt.category:
        categories = {wordnet_id(category) for category in _senses(wordnet, prompt.category)}
        senses = [sense for sense in senses if categories & _ancestors(sense)]
    if not senses:
        return None
    lemma_name = _words(prompt.name).replace(" ", "_").lower()

    def likelihood(sense: Any) -> tuple[bool, int, bool]:
        is_thing = _PHYSICAL_ENTITY in _ancestors(sense)  # false for instances too, such as Stephen Crane
        uses = sum(lemma.count() for lemma in sense.lemmas() if lemma.name().lower() == lemma_name)
        return is_thing, uses, bool(imagenet_positions(wordnet, wordnet_id(sense)))

    chosen = max(senses, key=likelihood)
    if len(senses) > 1:
        log.warning(
            '%s: of %d senses, chose %s, "%s". For another, give its category with --prompts.',
            *(class_name, len(senses), wordnet_id(chosen), chosen.definition()),
        )
    return chosen


def _senses(wordnet: Any, name: str) -> list[Any]:
    for spelling in (_words(name), _words(name.replace("-", " "))):
        if senses := wordnet.synsets(spelling.replace(" ", "_"), "n"):
            return list(dict.fromkeys(senses))
    return []


def _ancestors(synset: Any) -> set[str]:
    return {wordnet_id(synset)}.union(*map(_ancestors, synset.hypernyms()))


def _read_prompts(path: PathLike, class_names: Sequence[str]) -> dict[str, tuple[Prompt, ...]]:
    """Each row is one prompt of its class."""
    by_spelling: dict[str, list[str]] = {}
    for name in class_names:
        by_spelling.setdefault(_loosely(name), []).append(name)
    prompts: dict[str, tuple[Prompt, ...]] = {}
    strangers = []
    for row in read_table(path, ("class", "name"), optional=("category",)):
        matches = by_spelling.get(_loosely(row["class"]), [])
        if row["class"] in matches:
            matches = [row["class"]]
        if len(matches) > 1:
            raise UsageError(f"{row.where}: {row['class']} may be {' or '.join(matches)}. Spell it as its folder is.")
        if not matches:
            strangers.append(row["class"])
            continue
        prompt = Prompt(_words(row["name"]), _words(row["category"]) or None)
        prompts[matches[0]] = tuple(dict.fromkeys([*prompts.get(matches[0], ()), prompt]))
    if not prompts:
        raise UsageError(
            f"{path} names none of the class folders ({some(class_names)}). Put those in its class column."
        )
    if strangers:
        log.warning("%s has rows for classes that have no folder: %s", path, some(strangers))
    return prompts


def _loosely(name: str) -> str:
    """Spreadsheets save the class 007 as 7, and people type Hot dog for hot_dog."""
    return re.sub(r"^0+(?=\d+$)", "", _words(unicodedata.normalize("NFKC", name)).casefold())
