"""What each stage takes and gives. Any object with these methods can stand in for a built-in stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image


@dataclass(frozen=True)
class Prompt:
    """Something to look for. `str` gives the paper's form: "a sorrel, a type of horse."."""

    name: str
    category: str | None = None

    @property
    def phrase(self) -> str:
        """The name with its article."""
        return f"{'an' if self.name.lower().startswith(tuple('aeiou')) else 'a'} {self.name}"

    def __str__(self) -> str:
        return f"{self.phrase}, a type of {self.category}." if self.category else f"{self.phrase}."


@dataclass(frozen=True)
class Concept:
    """What a class folder shows. `imagenet_outputs` are the ImageNet-1k classes that count as it, if any."""

    name: str
    prompts: tuple[Prompt, ...]
    imagenet_outputs: tuple[int, ...] = ()


class Prompter(Protocol):
    def describe(self, class_names: Sequence[str]) -> Sequence[Concept]:
        """One concept for each class folder, in order."""


class Detector(Protocol):
    def detect(self, photos: Sequence[Image], prompts: Sequence[Sequence[Prompt]]) -> Sequence[Sequence[np.ndarray]]:
        """For each photo and each of its prompts, an N×4 array of boxes: left, top, right and bottom, in pixels."""


class Masker(Protocol):
    def embed(self, photos: Sequence[Image]) -> Sequence[Any]:
        """For each photo, the embedding that `mask` needs."""

    def mask(self, embedding: Any, boxes: np.ndarray) -> np.ndarray:
        """An N×H×W boolean array: the object in each box."""


class Infiller(Protocol):
    def infill(self, photos: Sequence[Image], holes: Sequence[np.ndarray]) -> Sequence[Image]:
        """Each photo with its H×W boolean hole filled.

        Only the pixels inside the hole are used, unless the infiller has an attribute `feather`: the sigma, in pixels,
        of a blur that fades them into the photo.
        """


class Classifier(Protocol):
    def knows(self, concept: Concept) -> bool:
        """Whether `probabilities` can be asked about this class."""

    def probabilities(self, images: Sequence[Image], concepts: Sequence[Concept]) -> Sequence[float]:
        """For each image, the probability that it shows its concept."""
