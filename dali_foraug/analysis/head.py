"""Relates a pack's classes to a model's outputs."""

from collections.abc import Sequence

import torch

from .. import wordnet
from ..errors import UsageError, require

HEADS = ("imagenet", "pack")
_IMAGENET_OUTPUTS = 1000


def class_outputs(classes: Sequence[str], outputs: int, head: str | None) -> torch.Tensor:
    """A classes×outputs table that marks the outputs which count as each class."""
    unnamed = [name for name in classes if not wordnet.is_wordnet_id(name)]
    if head == "imagenet" or (head is None and outputs == _IMAGENET_OUTPUTS and not unnamed):
        if outputs != _IMAGENET_OUTPUTS:
            raise UsageError(f"the model has {outputs} outputs, not ImageNet's 1,000. Leave the head option out.")
        if unnamed:
            raise UsageError(f"class {unnamed[0]!r} is not a WordNet id. Name the class folders like n02084071.")
        return _imagenet_outputs(classes)
    if outputs == len(classes) or (head == "pack" and outputs > len(classes)):
        return torch.eye(len(classes), outputs, dtype=torch.bool)
    remedy = "Use a model trained on this pack's classes"
    if outputs == _IMAGENET_OUTPUTS and unnamed:
        remedy = f"For an ImageNet model, name class folders such as {unnamed[0]!r} by WordNet id"
    if outputs > len(classes):
        remedy += ". If its first outputs are the pack's classes, give --head pack"
    raise UsageError(f"the model has {outputs} outputs, but the pack has {len(classes)} classes. {remedy}.")


def _imagenet_outputs(classes: Sequence[str]) -> torch.Tensor:
    require("timm", "analysis")  # before wordnet.py, which would name the segment extra
    own = {name: [position] for position, name in enumerate(wordnet.imagenet_ids())}
    corpus = None
    if not own.keys() >= set(classes):  # only hypernyms need it
        require("nltk", "analysis")
        corpus = wordnet.open_wordnet()
    table = torch.zeros(len(classes), _IMAGENET_OUTPUTS, dtype=torch.bool)
    for label, name in enumerate(classes):
        positions = own.get(name) or wordnet.imagenet_positions(corpus, name)
        if not positions:
            raise UsageError(
                f"class {name} is not one of ImageNet's 1,000, nor a hypernym of any. Pack the images without it, "
                "or give --head pack if the model was trained on this pack's labels."
            )
        table[label, positions] = True
    return table
