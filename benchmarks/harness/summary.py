"""Reduces the measurements of every turn and rank to each contender's figures."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from ..peers.contenders import CONTENDERS
from .competition import Measurements
from .turns import Timing
from .usage import Usage

KINDS = ("warm", "cold", "training")


def summarise(records: Mapping[str, Measurements]) -> dict[str, dict[str, Any]]:
    results = {name: {"title": CONTENDERS[name].title, **_figures(record)} for name, record in records.items()}
    for kind in KINDS:
        rates = {name: result[kind]["images_per_second"] for name, result in results.items() if result.get(kind)}
        for name, rate in rates.items():
            ratios = {ours: rates[ours] / rate for ours in rates if CONTENDERS[ours].is_ours}
            results[name][kind]["speedup_of"] = ratios
    return results


def _figures(record: Measurements) -> dict[str, Any]:
    if record.unavailable:
        return {"status": record.unavailable.status, "reason": record.unavailable.reason}
    return {
        "status": "ok",
        "first_batch_seconds": max(record.first_batch_seconds),
        "peak_host_bytes": max(record.host_bytes),
        "peak_gpu_bytes": max((each for each in record.gpu_bytes if each is not None), default=None),
        **{kind: _of_turns(kind, record.turns[kind]) if kind in record.turns else None for kind in KINDS},
    }


def _of_turns(kind: str, turns: Sequence[Sequence[tuple[Timing, Usage]]]) -> dict[str, Any]:
    each_turn = [_of_one_turn(ranks) for ranks in turns]
    rates = [turn["images_per_second"] for turn in each_turn]
    figures: dict[str, Any] = {name: median(turn[name] for turn in each_turn) for name in each_turn[0]}
    if kind == "training":  # these would count the model's work too
        del figures["cpu_seconds_per_image"], figures["storage_bytes_per_image"]
        figures["wait_shares"] = [turn["wait_share"] for turn in each_turn]
    else:
        del figures["wait_share"]
    return {
        **figures,
        "longest_wait_seconds": max(max(timing.waits) for ranks in turns for timing, _ in ranks),
        "spread": (max(rates) - min(rates)) / median(rates) if len(rates) > 1 else None,
        "turns": rates,
    }


def _of_one_turn(ranks: Sequence[tuple[Timing, Usage]]) -> dict[str, float]:
    taken = sum(timing.images + timing.untimed_images for timing, _ in ranks)
    return {
        "images_per_second": sum(timing.images / timing.seconds for timing, _ in ranks),
        "cpu_seconds_per_image": sum(used.cpu_seconds for _, used in ranks) / taken,
        "storage_bytes_per_image": sum(used.storage_bytes for _, used in ranks) / taken,
        "wait_seconds_per_batch": fmean(fmean(timing.waits) for timing, _ in ranks),
        "wait_share": fmean(sum(timing.waits) / timing.seconds for timing, _ in ranks),
    }
