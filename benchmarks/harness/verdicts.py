"""Draws the conclusions that a run of `dali-foraug bench` supports, and warns of noisy measurements."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..peers.contenders import CONTENDERS
from .summary import KINDS

Figures = Mapping[str, Any]
Results = Mapping[str, Figures]

_MOST_SPREAD = 0.3
_FEWEST_TURNS = 3
_MOST_WAITING = 0.03  # the largest share of training time spent waiting for data that still counts as keeping up
_DECODER_PAIRS = (("ours", "builtin"), ("ours-1", "builtin-1"))  # the same work, by DALI's and the built-in decoder


def verdict(results: Results, model: str | None) -> str:
    """One sentence: which decoder to use, how it compares with the best peer, and if it keeps up with the model."""
    warm = {name: result["warm"] for name, result in results.items() if result.get("warm")}
    ranked = sorted(warm, key=lambda name: warm[name]["images_per_second"], reverse=True)
    ours = [name for name in ranked if CONTENDERS[name].module == "ours"]  # ForAugLoader, not the `fn` graph
    if not ours:
        return "This run measured none of dali-foraug's loaders, so it says nothing of them."
    best = next((name for name in ours if name in ("ours", "builtin")), ours[0])  # the others serve originals too
    decoder = f'decoder="{CONTENDERS[best].options.get("decoder", "dali")}"'
    if not (decoders := faster_decoder(results)):
        choice = f"This run did not compare the decoders: with {decoder}"
    elif not decoders["faster"]:
        choice = f"The turns were {_doubt(warm[best]['turns'])} to choose a decoder: with {decoder}"
    else:
        ratio = decoders["builtin_over_dali"]
        choice = f"Use {decoder} here ({max(ratio, 1 / ratio):.1f}x as fast as the other): with it"
    peer = next((name for name in ranked if CONTENDERS[name].is_loader and not CONTENDERS[name].is_ours), None)
    findings = [_against_peer(warm[best], peer, warm[peer]) if peer else "had no peer to compare with"]
    if training := results[best].get("training"):
        findings.append(_feeding(training, model))
    return f"{choice} the loader {', and '.join(findings)}."


def _against_peer(ours: Figures, name: str, peer: Figures) -> str:
    ratio, rival = ours["images_per_second"] / peer["images_per_second"], f"the best peer, {name}"
    if (leads := _all_above(ours["turns"], peer["turns"])) is None:
        return f"measured {ratio:.1f}x the speed of {rival}, in turns {_doubt(ours['turns'])} to tell which is faster"
    roughly = "roughly " if max(ours["spread"], peer["spread"]) > _MOST_SPREAD else ""
    if leads:
        return f"is {roughly}{ratio:.1f}x as fast as {rival}"
    return f"has only {roughly}{ratio:.0%} of the speed of {rival}"


def _feeding(training: Figures, model: str | None) -> str:
    shares, waiting = training["wait_shares"], f"it waits for data {training['wait_share']:.1%} of the time"
    if (starves := _all_above(shares, [_MOST_WAITING])) is None:
        return f"may or may not keep {model} fed ({waiting}, in turns {_doubt(shares)} to tell)"
    return f"{'does not keep' if starves else 'keeps'} {model} fed ({waiting})"


def _all_above(turns: Sequence[float], others: Sequence[float]) -> bool | None:
    """True if all `turns` exceed all `others`, False if all are below, and None if they overlap or are too few."""
    if len(turns) < _FEWEST_TURNS or (min(turns) <= max(others) and min(others) <= max(turns)):
        return None
    return turns[0] > others[0]


def _doubt(turns: Sequence[float]) -> str:
    return "too few" if len(turns) < _FEWEST_TURNS else "too noisy"


def faster_decoder(results: Results) -> dict[str, Any] | None:
    """Returns the faster decoder and the speed ratio. `faster` is None if the turns overlap or are too few."""
    pairs = [names for names in _DECODER_PAIRS if all(results.get(name, {}).get("warm") for name in names)]
    if not pairs:
        return None
    dali, builtin = (results[name]["warm"] for name in pairs[0])
    winner = {True: "builtin", False: "dali", None: None}[_all_above(builtin["turns"], dali["turns"])]
    return {"faster": winner, "builtin_over_dali": builtin["images_per_second"] / dali["images_per_second"]}


def noise_warnings(results: Results) -> Iterator[str]:
    for kind in KINDS:
        spreads = {name: result[kind]["spread"] or 0 for name, result in results.items() if result.get(kind)}
        if noisy := [f"{name} by {spread:.0%}" for name, spread in spreads.items() if spread > _MOST_SPREAD]:
            yield (
                f"The {kind} turns spread by more than {_MOST_SPREAD:.0%} ({', '.join(noisy)}), so those ratios mean "
                "little. Stop other work on the machine, or raise --seconds."
            )
