"""Relates a pack's classes to a model's outputs."""

import logging
from collections.abc import Sequence

import torch

from ..._support.messages import first_few
from ..._wordnet import database as wordnet
from ..._wordnet.senses import choose_senses, embedded_id
from ...errors import UsageError, require

log = logging.getLogger("dali_foraug")

HEADS = ("imagenet", "pack")
_IMAGENET_OUTPUTS = 1000


def class_outputs(classes: Sequence[str], outputs: int, head: str | None, category: str | None = None) -> torch.Tensor:
    """A classes×outputs table that marks the outputs which count as each class."""
    # A thousand classes with plain names are more likely the model's own than ImageNet's.
    may_be_own = outputs == len(classes) and not all(map(wordnet.is_wordnet_id, classes))
    if head == "imagenet" or (head is None and outputs == _IMAGENET_OUTPUTS and not may_be_own):
        if outputs != _IMAGENET_OUTPUTS:
            raise UsageError(f"the model has {outputs} outputs, not ImageNet's 1,000. Leave the head option out.")
        table = torch.zeros(len(classes), outputs, dtype=torch.bool)
        for label, positions in enumerate(_imagenet_positions(classes, category)):
            table[label, positions] = True
        return table
    if outputs == len(classes) or (head == "pack" and outputs > len(classes)):
        if category is not None:
            log.warning("not using the category, since the model's outputs are the pack's classes")
        return torch.eye(len(classes), outputs, dtype=torch.bool)
    remedy = "Use a model trained on this pack's classes"
    if outputs > len(classes):
        remedy += ". If its first outputs are the pack's classes, give --head pack"
    raise UsageError(f"the model has {outputs} outputs, but the pack has {len(classes)} classes. {remedy}.")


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
                if guess := sense.explanation():
                    log.warning("%s: %s. If that is wrong, give --category.", name, guess)
    if unknown := [name for name in classes if not positions[name]]:
        raise UsageError(
            f"ImageNet has no class that is {first_few(unknown)}, or a kind of it. Put a WordNet id in the class's "
            "name, as in n02123045-tabby, or pack without it. For a model trained on this pack, give --head pack."
        )
    return [positions[name] for name in classes]
