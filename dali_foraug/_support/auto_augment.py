"""Reads the strings that name an automatic augmentation policy."""

import math
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..errors import UsageError

_MOST_LAYERS = 16
_RAND_OPTIONS: dict[str, tuple[str, type]] = {
    "m": ("magnitude", int),
    "n": ("layers", int),
    "p": ("chance", float),
    "mstd": ("deviation", float),
    "mmax": ("most_magnitude", int),
    "inc": ("increasing", int),
}
_OPTIONS = {"rand": _RAND_OPTIONS, "3a": {"mstd": _RAND_OPTIONS["mstd"]}, "ta_wide": {}}
_WORKING = (
    "None, 'ta_wide', '3a', or 'rand' with any of the options m, n (up to 16), p (0 to 1), mstd, mmax and inc, "
    "as in 'rand-m9-mstd0.5-inc1'"
)


@dataclass(frozen=True)
class Policy:
    """A parsed `auto_augment` string. The defaults are timm's."""

    name: str
    magnitude: int = 10
    layers: int = 2
    chance: float = 0.5
    deviation: float = 0.0  # infinite for a magnitude that is uniform from 0 up
    most_magnitude: int = 10
    increasing: int = 0


@cache
def read_policy(text: str) -> Policy:
    refusal = UsageError(f"auto_augment={text!r} is not valid: give {_WORKING}.")
    name, *sections = text.split("-")
    if name not in _OPTIONS:
        raise refusal
    options: dict[str, Any] = {}
    for section in sections:
        found = re.fullmatch(r"([a-z]+)(\d+(\.\d*)?)", section, re.ASCII)
        if not found or found[1] not in _OPTIONS[name]:
            raise refusal
        field, kind = _OPTIONS[name][found[1]]
        if field in options or (kind is int and found[3]) or len(found[2]) > 9:
            raise refusal
        options[field] = kind(found[2])
    if name == "rand" and options.get("deviation", 0) > 100:
        options["deviation"] = math.inf
    policy = Policy(name, **options | {"most_magnitude": options.get("most_magnitude") or 10})
    if policy.layers > _MOST_LAYERS or policy.chance > 1 or policy.most_magnitude > 1000:
        raise refusal
    return policy
