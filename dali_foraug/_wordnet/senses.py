"""Finds the WordNet sense that each class's name stands for, judging the classes together."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple

from .database import imagenet_ids, imagenet_positions, synset_of, wordnet_id

_EMBEDDED_ID = re.compile(r"(?<![^\W_])n[0-9]{8}(?![0-9])")
_NUMBERING = re.compile(r"^[0-9]+[._)\- ]+(?=.*[^\W\d_])")
_PHYSICAL_ENTITY, _PERSON, _LOCATION, _MEAT = "n00001930", "n00007846", "n00027167", "n07649854"
_ROOM, _MEDIUM = "n04105893", "n06254669"
# Entity, physical entity, object, whole, living thing, organism, causal agent, matter, abstraction and
# instrumentality. That two nouns share one of these says nothing about them.
_TOO_GENERAL = frozenset(
    f"n{offset:08d}" for offset in (1740, 1930, 2684, 3553, 4258, 4475, 7347, 20827, 2137, 3575240)
)
_MOST_JOINED_WORDS = 5
_MOST_CLASSES = 0.9


class Sense(NamedTuple):
    """A class's synset. `match` says whether it stands for the whole name, its last words, or only its category."""

    synset: Any
    match: Literal["name", "last words", "category"]
    choices: int = 1  # how many senses the name has

    def explanation(self) -> str | None:
        """Describes the guess that was made, or returns None if the sense was unambiguous."""
        meaning = f'{wordnet_id(self.synset)}, "{self.synset.definition()}"'
        if self.match != "name":
            return f"WordNet has no such object, so took it for a kind of {meaning}"
        return f"of {self.choices} senses, chose {meaning}" if self.choices > 1 else None


def embedded_id(class_name: str) -> str | None:
    """The WordNet id in a name such as n02085620-Chihuahua."""
    return match[0] if (match := _EMBEDDED_ID.search(class_name)) else None


def plain_words(class_name: str) -> str:
    """The name without its id, numbering and underscores. It is empty for a bare id."""
    words = _EMBEDDED_ID.sub("", class_name).strip(" ._-") if embedded_id(class_name) else class_name
    return " ".join(_NUMBERING.sub("", words).replace("_", " ").split())


def choose_senses(wordnet: Any, class_names: Sequence[str], category: str | None = None) -> dict[str, Sense | None]:
    """Returns each class's sense, or None if nothing fits. With a `category`, only its hyponyms are considered."""
    options = {name: senses_of(wordnet, name) for name in class_names}
    if category is not None:
        return _within_category(wordnet, options, category)
    chosen = _choose_together(wordnet, options)
    things = {name: sense for name, sense in chosen.items() if sense and _is_a(sense.synset, _PHYSICAL_ENTITY)}
    known = {name: sense for name, sense in things.items() if sense.match == "name"}
    unsure = [name for name in options if name not in known and not embedded_id(name)]
    if unsure and (
        kind := _common_kind(wordnet, [sense.synset for sense in (known if len(known) > 1 else things).values()])
    ):
        chosen |= {name: _likeliest_kind_of(wordnet, name, options[name], kind) for name in unsure}
    return chosen


def senses_of(wordnet: Any, class_name: str) -> list[Sense]:
    if noun_id := embedded_id(class_name):
        return [Sense(synset, "name")] if (synset := synset_of(wordnet, noun_id)) else []
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain_words(class_name)).lower().replace("-", " ").split()
    synsets = _look_up(wordnet, plain_words(class_name).split()) or _look_up(wordnet, words)
    synsets += _imagenet_by_short_name(wordnet).get("_".join(words), [])
    if synsets := [synset for synset in dict.fromkeys(synsets) if not _is_place_name(synset)]:
        return [Sense(synset, "name", len(synsets)) for synset in synsets]
    for start in range(1, len(words)):
        things = [synset for synset in _look_up(wordnet, words[start:]) if _is_a(synset, _PHYSICAL_ENTITY)]
        if things:
            return [Sense(synset, "last words") for synset in things]
    return []


def _look_up(wordnet: Any, words: Sequence[str]) -> list[Any]:
    """Tries WordNet's three ways of joining words, as in black-footed_albatross and Staffordshire_bullterrier."""
    if not words:
        return []
    joints = ("_", "-", "") if len(words) <= _MOST_JOINED_WORDS else ("_",)
    for between in product(joints, repeat=len(words) - 1):
        if synsets := wordnet.synsets("".join(map(str.__add__, words, (*between, ""))), "n"):
            return list(dict.fromkeys(synsets))
    return []


@cache
def _imagenet_by_short_name(wordnet: Any) -> dict[str, list[Any]]:
    """Maps everyday breed names to ImageNet's synsets. WordNet has "Persian cat", but no cat under "Persian"."""
    breeds: dict[str, list[Any]] = {}
    for synset in filter(None, (synset_of(wordnet, noun_id) for noun_id in imagenet_ids())):
        for lemma in synset.lemma_names():
            breed, _, kind = lemma.rpartition("_")
            if kind in ("cat", "dog") and breed[:1].isupper():
                breeds.setdefault(breed.lower(), []).append(synset)
    return breeds


def _choose_together(wordnet: Any, options: Mapping[str, list[Sense]]) -> dict[str, Sense | None]:
    """Picks senses by their prior, weighted by the hypernyms that they share with the other classes' likely senses."""
    priors = {name: _priors(wordnet, name, senses) for name, senses in options.items()}
    votes = {name: _votes(prior) for name, prior in priors.items()}
    totals: dict[str, float] = defaultdict(float)
    for own in votes.values():
        for kind, vote in own.items():
            totals[kind] += vote
    others = max(1, sum(map(bool, options.values())) - 1)

    def likelihood(name: str, sense: Sense) -> float:
        shares = ((totals[kind] - votes[name][kind]) / others for kind in _kinds(sense.synset) - _TOO_GENERAL)
        # Squared, so that a hypernym counts for little unless most classes have it.
        return priors[name][sense] * (0.15 + min(math.fsum(share**2 for share in shares), 1.5)) ** 2

    return {name: max(own, key=lambda sense: likelihood(name, sense), default=None) for name, own in options.items()}


def _votes(priors: Mapping[Sense, float]) -> dict[str, float]:
    """Scores a class's hypernyms. The square root lets rarer senses count: beef is meat, though more often cattle."""
    probabilities: dict[str, float] = defaultdict(float)
    for sense, probability in priors.items():
        for kind in _kinds(sense.synset) - _TOO_GENERAL:
            probabilities[kind] += probability
    return {kind: math.sqrt(probability) for kind, probability in probabilities.items()}


def _priors(wordnet: Any, class_name: str, senses: Sequence[Sense]) -> dict[Sense, float]:
    """Returns the probability of each sense as a class of photos, ignoring the other classes."""
    words = plain_words(class_name).lower().replace(" ", "_")
    spellings = (words, wordnet.morphy(words, "n"))
    weights = {}
    for sense in senses:
        synset = sense.synset
        uses = sum(lemma.count() for lemma in synset.lemmas() if lemma.name().lower() in spellings)
        weight = (1 + uses) ** 0.8
        weight *= 1 if _is_a(synset, _PHYSICAL_ENTITY) else 0.002
        weight *= 3 if imagenet_positions(wordnet, wordnet_id(synset)) else 1
        # Many animal names are also slang for a person, or the name of the animal's meat.
        weight *= 0.25 if _is_a(synset, _PERSON) or _is_a(synset, _MEAT) else 1
        # WordNet counts rooms and broadcasting as physical, but only a toilet bowl or a TV set can be cut out.
        weight *= 0.25 if _is_a(synset, _ROOM) else 0.1 if _is_a(synset, _MEDIUM) else 1
        # A secondary synonym, such as "cat" for a Caterpillar tractor, is seldom used as a label.
        weight *= 1 if uses or _is_named(synset, spellings) else 0.25
        weight *= 0.1 if synset.instance_hypernyms() else 1
        weights[sense] = weight
    return {sense: weight / sum(weights.values()) for sense, weight in weights.items()}


def _is_named(synset: Any, spellings: Sequence[str | None]) -> bool:
    name = synset.lemma_names()[0].lower()
    return name in spellings or any(word in spellings for word in name.split("_"))


def _common_kind(wordnet: Any, things: Sequence[Any]) -> Any | None:
    """Returns the narrowest hypernym shared by most of the classes, and by at least two, or None."""
    counts = Counter(kind for synset in things for kind in _kinds(synset) - _TOO_GENERAL)
    common = [
        wordnet.synset_from_pos_and_offset("n", int(kind[1:]))
        for kind, count in sorted(counts.items())
        if count >= max(2, _MOST_CLASSES * len(things))
    ]
    lowest = [kind for kind in common if not any(other != kind and _is_a(other, wordnet_id(kind)) for other in common)]
    if len(lowest) > 1:
        return min(lowest, key=lambda kind: len(set(kind.closure(lambda synset: synset.hyponyms()))))
    return lowest[0] if lowest else None


def _within_category(wordnet: Any, options: Mapping[str, list[Sense]], category: str) -> dict[str, Sense | None]:
    priors = _priors(wordnet, category, [sense for sense in senses_of(wordnet, category) if sense.match == "name"])

    def likelihood(kind: Sense) -> float:
        members = sum(any(_is_a(sense.synset, wordnet_id(kind.synset)) for sense in own) for own in options.values())
        return members + priors[kind]

    kind = max(priors, key=likelihood).synset if priors else None
    return {
        name: next(iter(own), None) if embedded_id(name) else kind and _likeliest_kind_of(wordnet, name, own, kind)
        for name, own in options.items()
    }


def _likeliest_kind_of(wordnet: Any, class_name: str, senses: Sequence[Sense], kind: Any) -> Sense:
    priors = _priors(wordnet, class_name, [sense for sense in senses if _is_a(sense.synset, wordnet_id(kind))])
    return max(priors, key=priors.__getitem__, default=Sense(kind, "category"))


def _is_place_name(synset: Any) -> bool:
    """Place names are excluded: a class such as Bengal or Bombay shows something named after the place."""
    return bool(synset.instance_hypernyms()) and _is_a(synset, _LOCATION)


def _is_a(synset: Any, noun_id: str) -> bool:
    return noun_id in _kinds(synset)


@cache
def _kinds(synset: Any) -> frozenset[str]:
    """The ids of the synset and of all its hypernyms."""
    return frozenset({wordnet_id(synset)}).union(*map(_kinds, synset.hypernyms() + synset.instance_hypernyms()))
