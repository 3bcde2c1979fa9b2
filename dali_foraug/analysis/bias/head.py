"""Relates a pack's classes to a model's outputs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._support.messages import first_few
from ..._support.options import option
from ..._support.spelling import pack_spellings
from ..._wordnet import database as wordnet
from ..._wordnet.senses import choose_senses, embedded_id, senses_of
from ...errors import UsageError, require

HEADS = ("imagenet", "pack", "timm")
IMAGENET_OUTPUTS = 1000


def class_outputs(
    classes: Sequence[str],
    outputs: int,
    head: str | None,
    category: str | None = None,
    names: Sequence[str] | None = None,
) -> torch.Tensor:
    """A classes×outputs table that marks the outputs which count as each class. `names` names the outputs."""
    if names is not None:
        if isinstance(names, str | Mapping) or len(names) != outputs:
            raise UsageError(
                f"the model has {outputs} outputs, and its label names are not a list of so many. "
                f"Give {option('label_names')} with one for each output, or {option('head')}."
            )
    elif (head := head or _only_head(classes, outputs)) != "imagenet":
        if outputs < len(classes):
            raise _mismatch(classes, outputs)
        names = classes if head == "pack" else _in_timms_order(classes)
    elif outputs != IMAGENET_OUTPUTS:
        raise UsageError(f"the model has {outputs} outputs, not ImageNet's 1,000. Leave out {option('head', head)}.")
    table = torch.zeros(len(classes), outputs, dtype=torch.bool)
    if names is None:
        for label, positions in enumerate(_imagenet_positions(classes, category)):
            table[label, positions] = True
        return table
    labels, spellings = {name: label for label, name in enumerate(classes)}, pack_spellings(map(str, names), classes)
    for output, name in enumerate(names):
        if (own := spellings[str(name)]) in labels:
            table[labels[own], output] = True
    return table


def _in_timms_order(classes: Sequence[str]) -> list[str]:
    """Sorts as timm's `natural_key` does, which ignores letter case and puts 2 before 10."""

    def key(name: str) -> list[int | str]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]

    return sorted(classes, key=key)


def _only_head(classes: Sequence[str], outputs: int) -> str:
    if outputs == IMAGENET_OUTPUTS >= len(classes):
        if list(map(embedded_id, classes)) == list(wordnet.imagenet_ids()):
            return "imagenet"
        raise UsageError(
            "the model's 1,000 outputs may be ImageNet's classes, or begin with the pack's. "
            f"For ImageNet's, give {option('head', 'imagenet')}. Otherwise give {_own_heads(classes)}."
        )
    if outputs == len(classes):
        if _in_timms_order(classes) == list(classes):
            return "pack"
        raise UsageError(f"the model does not record the order of its classes. Give {_own_heads(classes)}.")
    raise _mismatch(classes, outputs)


def _own_heads(classes: Sequence[str]) -> str:
    if _in_timms_order(classes) == list(classes):
        return option("head", "pack")
    return (
        f"{option('head', 'pack')} if it was trained on the pack's labels, or {option('head', 'timm')} if by timm's "
        "train.py, which sorts these classes differently"
    )


def _mismatch(classes: Sequence[str], outputs: int) -> UsageError:
    remedy = f"Use a model trained on this pack's classes, or name its outputs with {option('label_names')}"
    if outputs > len(classes):
        remedy += f". If its first outputs are the pack's classes, give {_own_heads(classes)}"
    return UsageError(f"the model has {outputs} outputs, but the pack has {len(classes)} classes. {remedy}.")


def _imagenet_positions(classes: Sequence[str], category: str | None) -> list[list[int]]:
    """Finds each class's ImageNet outputs, resolving class names as `segment` does."""
    require("timm", "analysis")  # checked first, since _wordnet's error would name the segment extra
    by_id = {noun_id: [position] for position, noun_id in enumerate(wordnet.imagenet_ids())}
    positions = {name: by_id.get(embedded_id(name) or "", []) for name in classes}
    if not all(positions.values()):  # only plain names and hypernyms need WordNet
        require("nltk", "analysis")
        corpus = wordnet.open_wordnet()
        for name, sense in choose_senses(corpus, classes, category).items():
            # A match on the category or the last words alone would count other classes' outputs as correct.
            if not positions[name] and sense and sense.match == "name":
                positions[name] = wordnet.imagenet_positions(corpus, wordnet.wordnet_id(sense.synset))
                if category is None:
                    _check_one_sense(corpus, name)
    if unknown := [name for name in classes if not positions[name]]:
        is_whole = len(classes) == IMAGENET_OUTPUTS
        raise UsageError(
            f"ImageNet has no class that is {first_few(unknown)}, or a kind of it. Put a WordNet id in the class's "
            "name, as in n02123045-tabby, or pack without it."
            + (f" If the pack is in ImageNet's order, give {option('head', 'pack')}." if is_whole else "")
        )
    return [positions[name] for name in classes]


def _check_one_sense(corpus: Any, name: str) -> None:
    """Senses that ImageNet lacks are no rivals, so "bee" passes and "crane" does not."""
    meanings = {}
    for sense in senses_of(corpus, name):
        if positions := wordnet.imagenet_positions(corpus, wordnet.wordnet_id(sense.synset)):
            meanings[tuple(positions)] = sense.synset.definition()
    if len(meanings) > 1:
        first, second, *_ = meanings.values()
        raise UsageError(
            f'ImageNet has {name!r} as "{first}" and as "{second}". Say what the classes are a kind of, as in '
            f"{option('category', 'animal')}, or put a WordNet id in the class's name, as in n02123045-tabby."
        )
