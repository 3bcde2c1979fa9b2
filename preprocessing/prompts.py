"""Turns class folders' names into prompts, through WordNet and the user's own table."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from dali_foraug._support.messages import first_few
from dali_foraug._support.spelling import lookup_key
from dali_foraug._support.spreadsheet import read_table
from dali_foraug._wordnet.database import imagenet_ids, imagenet_positions, open_wordnet, wordnet_id
from dali_foraug._wordnet.senses import Sense, choose_senses, embedded_id, plain_words
from dali_foraug.errors import SetupError, UsageError

from .settings import PathLike, Settings
from .stages import Concept, Prompt

log = logging.getLogger("dali_foraug")

_LEVELS = 3
_LEAST_KINDS = 10  # ImageNet's 59 birds stand for any bird, but its two flowers do not stand for any flower
_LONGEST_PROMPT = 1000  # characters, which is more than any detector reads
_PROMPT_TEXT = re.compile(r"an? (.*?)(?:, a type of (.+))?\.", re.DOTALL)
_REMEDY = "--category, or --prompts FILE (CSV: class,name,category)"


def describe_classes(
    class_names: Sequence[str], settings: Settings, used: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Concept]:
    """Finds each class's prompts. `used` holds the prompts of the classes that already have cut-outs."""
    if settings.masks is not None or settings.boxes is not None:
        return {name: Concept(name, ()) for name in class_names}
    prompter = settings.prompts
    if prompter is None or isinstance(prompter, str | os.PathLike):
        prompter = WordNetPrompter(prompter, settings.wordnet, settings.require_wordnet, settings.category, used)
    return dict(zip(class_names, prompter.describe(class_names), strict=True))


class WordNetPrompter:
    """Takes each class's prompts from the first source that has any: the table, the category, `used`, WordNet.

    `used` precedes WordNet so that a run can resume after WordNet's choice changes, as it may when a class is added.
    """

    def __init__(
        self,
        table: PathLike | None,
        folder: PathLike | None,
        require_wordnet: bool,
        category: str | None = None,
        used: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self._table = table
        self._folder = folder
        self._require_wordnet = require_wordnet
        self._category = category and _words(category)
        self._used = {} if category else {name: tuple(map(_parse, texts)) for name, texts in (used or {}).items()}

    def describe(self, class_names: Sequence[str]) -> list[Concept]:
        given = _read_prompts(self._table, class_names) if self._table is not None else {}
        open_names = [name for name in class_names if name not in given and name not in self._used]
        wordnet = self._open_wordnet(open_names)
        senses = choose_senses(wordnet, class_names, self._category) if wordnet else {}
        if wordnet and (unknown := [name for name in open_names if senses[name] is None]):
            if self._needs_wordnet(unknown):
                raise UsageError(f"WordNet has no object named {first_few(unknown)}. Say what it is with {_REMEDY}.")
            if not self._category:
                log.info("WordNet has no object named %s: using the bare name. Give %s.", first_few(unknown), _REMEDY)
        concepts = []
        for name in class_names:
            sense = senses.get(name)
            own = self._own_prompts(wordnet, name, sense)
            prompts = given.get(name) or self._used.get(name) or own
            if name in given or prompts != own:
                sense = wordnet and choose_senses(wordnet, [prompts[0].name], prompts[0].category)[prompts[0].name]
                sense = senses.get(name) if embedded_id(name) else sense
                if name not in given:
                    log.info(
                        '%s: keeping the prompts that its cut-outs came from, "%s" Delete its foregrounds to get "%s"',
                        *(name, prompts[0], own[0]),
                    )
            elif sense and not self._category and (guess := sense.explanation()):
                log.info("%s: %s. If that is wrong, give --category or --prompts.", name, guess)
            concepts.append(Concept(name, prompts, _imagenet_outputs(wordnet, name, sense)))
        return concepts

    def _needs_wordnet(self, names: Sequence[str]) -> bool:
        return any(not plain_words(name) or (self._require_wordnet and not self._category) for name in names)

    def _open_wordnet(self, names: Sequence[str]) -> Any | None:
        try:
            return open_wordnet(self._folder)
        except SetupError as error:
            if self._needs_wordnet(names):
                raise
            how = "with bare class names" if names and not self._category else "without WordNet"
            log.warning("going on %s, since %s", how, error)
            return None

    def _own_prompts(self, wordnet: Any, class_name: str, sense: Sense | None) -> tuple[Prompt, ...]:
        # A folder's own words are kept: the synset's first lemma for "hot dog" is "frank".
        words = plain_words(class_name) or (_name_of(sense.synset) if sense else class_name)
        if sense and sense.match == "name" and not embedded_id(class_name):
            words = _singular(wordnet, words)
        if self._category:
            return Prompt(words, self._category), Prompt(self._category)
        if sense is None:
            return (Prompt(words),)
        synset = sense.synset
        names = [words] if sense.match == "name" else [words, _name_of(synset)]
        while len(names) <= _LEVELS and (parents := synset.hypernyms() or synset.instance_hypernyms()):
            # The deepest hypernym is the most specific: for a dog, "canine" rather than "domestic animal".
            synset = max(parents, key=lambda parent: (parent.max_depth(), -parent.offset()))
            names.append(_name_of(synset))
        return tuple(map(Prompt, names, names[1:])) or (Prompt(words),)


def _words(name: str) -> str:
    return " ".join(name.replace("_", " ").split())


def _name_of(synset: Any) -> str:
    return _words(synset.lemma_names()[0])


def _singular(wordnet: Any, words: str) -> str:
    lemma_name = words.replace(" ", "_").lower()
    base = wordnet.morphy(lemma_name, "n")
    return words if base in (None, lemma_name) else _words(base)


def _parse(text: str) -> Prompt:
    match = _PROMPT_TEXT.fullmatch(text) if text.endswith(".") else None  # a match that fails takes quadratic time
    return Prompt(*match.groups()) if match else Prompt(text)


def _imagenet_outputs(wordnet: Any, class_name: str, sense: Sense | None) -> tuple[int, ...]:
    if sense and sense.match == "last words":  # ImageNet's only bulldog is the French one, and not the American
        return ()
    if sense:
        outputs = tuple(imagenet_positions(wordnet, wordnet_id(sense.synset)))
        return outputs if sense.match == "name" or len(outputs) >= _LEAST_KINDS else ()
    noun_id = embedded_id(class_name)
    return (imagenet_ids().index(noun_id),) if noun_id and noun_id in imagenet_ids() else ()


def _read_prompts(path: PathLike, class_names: Sequence[str]) -> dict[str, tuple[Prompt, ...]]:
    """Each row is one prompt of its class."""
    by_spelling: dict[str, list[str]] = {}
    for name in class_names:
        by_spelling.setdefault(lookup_key(name), []).append(name)
    prompts: dict[str, tuple[Prompt, ...]] = {}
    strangers = []
    for row in read_table(path, ("class", "name"), optional=("category",)):
        if len(row["name"]) + len(row["category"]) > _LONGEST_PROMPT:
            raise UsageError(f"{row.where}: the prompt is past the limit of {_LONGEST_PROMPT:,} characters. Cut it.")
        matches = by_spelling.get(lookup_key(row["class"]), [])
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
            f"{path} names none of the class folders ({first_few(class_names)}). Put those in its class column."
        )
    if strangers and (others := [name for name in class_names if name not in prompts]):
        raise UsageError(
            f"{path} has rows for {first_few(strangers)}, which have no folder, and none for {first_few(others)}. "
            "Spell those rows' classes as their folders are, or delete the rows."
        )
    return prompts
