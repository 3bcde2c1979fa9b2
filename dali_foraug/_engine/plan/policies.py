"""Draws the operations of timm's RandAugment and 3a, and of torchvision's TrivialAugmentWide.

A policy is a table of choices. Each turns a strength, which is the magnitude as a share of its usual limit, and a
random sign into an operation.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._support.auto_augment import Policy, read_policy
from ...recipe import Recipe
from .draws import Draws, Floats, Slot
from .operations import Kind, Operations, operations_of

_SLOTS_PER_LAYER = 3
_TRIVIAL_STEPS = 30


class Drawn(NamedTuple):
    """The random values and image sizes of the samples that drew the same choice."""

    strength: Floats
    signed: Floats  # the strength, or its negative
    uniform: Floats  # one more draw
    height: Floats
    width: Floats


Choice = Callable[[Drawn], tuple[Any, ...]]  # gives the kind, and then its values


def _affine(a: Any = 1, b: Any = 0, c: Any = 0, d: Any = 0, e: Any = 1, f: Any = 0) -> tuple[Any, ...]:
    """Pillow's matrix: an output pixel comes from (ax + by + c, dx + ey + f)."""
    return Kind.AFFINE, a, b, c, d, e, f


def _rotation(degrees: Floats, drawn: Drawn) -> tuple[Any, ...]:
    cos, sin, x, y = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), drawn.width / 2, drawn.height / 2
    return _affine(cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y)


def _enhancements(factor: Callable[[Drawn], Floats]) -> dict[str, Choice]:
    def choice(kind: Kind) -> Choice:
        return lambda d: (kind, factor(d))

    kinds = {
        "Color": Kind.SATURATION,
        "Contrast": Kind.CONTRAST,
        "Brightness": Kind.BRIGHTNESS,
        "Sharpness": Kind.SHARPNESS,
    }
    return {name: choice(kind) for name, kind in kinds.items()}


def _threshold(drawn: Drawn) -> Floats:
    return np.minimum(np.floor(256 * drawn.strength), 256)


_BY_HISTOGRAM: dict[str, Choice] = {
    "AutoContrast": lambda d: (Kind.AUTOCONTRAST,),
    "Equalize": lambda d: (Kind.EQUALISE,),
}

RAND: dict[str, Choice] = {
    **_BY_HISTOGRAM,
    "Invert": lambda d: (Kind.SOLARISE, 0),
    "Rotate": lambda d: _rotation(30 * d.signed, d),
    "Posterize": lambda d: (Kind.POSTERISE, np.floor(4 * d.strength)),
    "Solarize": lambda d: (Kind.SOLARISE, _threshold(d)),
    "SolarizeAdd": lambda d: (Kind.SOLARISE_ADD, np.minimum(np.floor(110 * d.strength), 128)),
    **_enhancements(lambda d: 1.8 * d.strength + 0.1),
    "ShearX": lambda d: _affine(b=0.3 * d.signed),
    "ShearY": lambda d: _affine(d=0.3 * d.signed),
    "TranslateXRel": lambda d: _affine(c=0.45 * d.signed * d.width),
    "TranslateYRel": lambda d: _affine(f=0.45 * d.signed * d.height),
}
RAND_INCREASING: dict[str, Choice] = {
    **RAND,
    "Posterize": lambda d: (Kind.POSTERISE, 4 - np.floor(4 * d.strength)),
    "Solarize": lambda d: (Kind.SOLARISE, 256 - _threshold(d)),
    **_enhancements(lambda d: np.maximum(1 + 0.9 * d.signed, 0.1)),
}
THREE_A: dict[str, Choice] = {
    "Solarize": RAND["Solarize"],
    "Desaturate": lambda d: (Kind.SATURATION, 0.5 - 0.5 * d.strength),
    "GaussianBlurRand": lambda d: (Kind.BLUR, 0.1 + d.uniform * (2 * d.strength - 0.1)),
}
_THREE_A_MAGNITUDES = np.array([5, 10, 10])
TRIVIAL_WIDE: dict[str, Choice] = {
    "Identity": lambda d: (Kind.NOTHING,),
    "ShearX": lambda d: _affine(b=0.99 * d.signed),
    "ShearY": lambda d: _affine(d=0.99 * d.signed),
    "TranslateX": lambda d: _affine(c=-np.trunc(32 * d.signed)),
    "TranslateY": lambda d: _affine(f=-np.trunc(32 * d.signed)),
    "Rotate": lambda d: _rotation(135 * d.signed, d),
    **_enhancements(lambda d: 1 + 0.99 * d.signed),
    "Posterize": lambda d: (Kind.POSTERISE, 8 - np.rint(6 * d.strength)),
    "Solarize": lambda d: (Kind.SOLARISE, np.ceil(np.round(255 * (1 - d.strength), 6))),
    **_BY_HISTOGRAM,
}


def draw_policy(recipe: Recipe, draws: Draws, size: NDArray[np.int64]) -> list[Operations]:
    """One column of operations for each of the policy's layers. `size` holds the images' sizes, as 2×N."""
    if recipe.auto_augment is None:
        return []
    policy = read_policy(recipe.auto_augment)
    return [
        _draw_layer(recipe, policy, draws, size, layer)
        for layer in range(policy.layers if policy.name == "rand" else 1)
    ]


def _draw_layer(recipe: Recipe, policy: Policy, draws: Draws, size: NDArray[np.int64], layer: int) -> Operations:
    slot = Slot.POLICY + _SLOTS_PER_LAYER * layer
    (choice_draw, chance_draw), magnitude_draws, (sign_draw, other_draw) = (draws.pair(slot + i) for i in range(3))
    choices = {"rand": RAND_INCREASING if policy.increasing else RAND, "3a": THREE_A, "ta_wide": TRIVIAL_WIDE}[
        policy.name
    ]
    chosen = (choice_draw * len(choices)).astype(np.int64)
    if policy.name == "ta_wide":
        strength = np.floor(magnitude_draws[0] * (_TRIVIAL_STEPS + 1)) / _TRIVIAL_STEPS
    else:
        mean = _THREE_A_MAGNITUDES[chosen] if policy.name == "3a" else np.full(len(draws), policy.magnitude)
        strength = _magnitudes(policy, mean, magnitude_draws) / 10
    if policy.name == "rand":
        chosen[chance_draw >= policy.chance] = -1
    operations = chosen_operations(
        choices, chosen, Drawn(strength, np.where(sign_draw < 0.5, strength, -strength), other_draw, *size)
    )

    # timm fills with the mean colour, and torchvision with black.
    fill = (0, 0, 0) if policy.name == "ta_wide" else [max(round(255 * level), 0) for level in recipe.mean]
    operations["word"] = int.from_bytes(bytes(fill), "little")
    operations["option"] = is_bilinear(recipe, other_draw)
    return operations


def _magnitudes(policy: Policy, mean: NDArray[np.int64], uniforms: Floats) -> Floats:
    if policy.deviation == np.inf:
        magnitudes = mean * uniforms[0]
    else:  # by Box and Muller's method
        magnitudes = mean + policy.deviation * np.sqrt(-2 * np.log1p(-uniforms[0])) * np.cos(2 * np.pi * uniforms[1])
    return magnitudes.clip(0, policy.most_magnitude)


def chosen_operations(choices: Mapping[str, Choice], chosen: NDArray[np.int64], drawn: Drawn) -> Operations:
    """`chosen` has an index into `choices` for each sample, or -1 for no operation."""
    operations = operations_of(len(chosen), Kind.NOTHING)
    for place, choice in enumerate(choices.values()):
        samples = np.flatnonzero(chosen == place)
        operations[samples] = operations_of(len(samples), *choice(Drawn(*(values[samples] for values in drawn))))
    return operations


def is_bilinear(recipe: Recipe, uniform: Floats) -> NDArray[np.bool_]:
    return uniform < {"bicubic": 0, "random": 0.5, "bilinear": 1}[recipe.interpolation]
