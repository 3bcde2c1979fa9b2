"""What a run of `dali-foraug bench` lets one conclude, and what it does not."""

from collections.abc import Iterator, Mapping
from typing import Any

from .summary import KINDS

Results = Mapping[str, Mapping[str, Any]]

_MOST_SPREAD = 0.3
_FEWEST_TURNS = 3


def faster_decoder(results: Results) -> dict[str, Any] | None:
    """Which of the two is faster, and by what ratio. It is neither where their turns overlap or are too few."""
    dali, builtin = (results.get(name, {}).get("warm") for name in ("ours", "builtin"))
    if not (dali and builtin):
        return None
    winner = None
    if len(dali["turns"]) >= _FEWEST_TURNS:
        if min(builtin["turns"]) > max(dali["turns"]):
            winner = "builtin"
        elif min(dali["turns"]) > max(builtin["turns"]):
            winner = "dali"
    return {"faster": winner, "builtin_over_dali": builtin["images_per_second"] / dali["images_per_second"]}


def noise_warnings(results: Results) -> Iterator[str]:
    for kind in KINDS:
        spreads = {name: result[kind]["spread"] or 0 for name, result in results.items() if result.get(kind)}
        if noisy := [f"{name} by {spread:.0%}" for name, spread in spreads.items() if spread > _MOST_SPREAD]:
            yield (
                f"The {kind} turns spread by more than {_MOST_SPREAD:.0%} ({', '.join(noisy)}), so those ratios mean "
                "little. Stop other work on the machine, or raise --seconds."
            )
