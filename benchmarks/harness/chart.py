"""The report of `dali-foraug bench`, as a chart."""

from pathlib import Path
from typing import Any

from dali_foraug.errors import require

from ..peers.contenders import CONTENDERS
from .report import Figures, describe_run

_OURS, _PEER, _FLOOR = "#0072b2", "#999999", "#dddddd"


def save_chart(report: Figures, path: Path) -> None:
    results = {name: result for name, result in report["contenders"].items() if result["status"] == "ok"}
    training = report["settings"]["model"]
    figure = require("matplotlib.figure", "bench").Figure(
        figsize=(13 if training else 11, 1.7 + 0.4 * len(results)), layout="constrained"
    )
    speed, cost, *rest = figure.subplots(
        1, 2 + bool(training), sharey=True, width_ratios=[2, 1, 1][: 2 + bool(training)]
    )
    ours = [name for name in results if CONTENDERS[name].is_ours]
    fastest = max(ours, key=lambda name: results[name]["warm"]["images_per_second"], default=None)
    for place, (name, result) in enumerate(results.items()):
        contender, warm = CONTENDERS[name], result["warm"]
        colour = _OURS if contender.is_ours else _PEER if contender.is_loader else _FLOOR
        rate, reach = warm["images_per_second"], max(warm["turns"])
        speed.hlines(place, min(warm["turns"]), reach, "black", linewidth=1, label="slowest to fastest turn")
        if result["cold"]:
            speed.plot(cold := result["cold"]["images_per_second"], place, "k|", markersize=12, label="cold page cache")
            reach = max(reach, cold)
        ratio = f"  ({fastest} is {warm['speedup_of'][fastest]:.1f}×)" if fastest not in (None, name) else ""
        _bar(speed, place, rate, colour, f"{rate:,.0f}{ratio}", reach)
        _bar(cost, place, milliseconds := 1e3 * warm["cpu_seconds_per_image"], colour, f"{milliseconds:.2f}")
        if result["training"]:
            _bar(rest[0], place, share := 100 * result["training"]["wait_share"], colour, f"{share:.1f}")

    speed.set_yticks(range(len(results)), [f"{name}: {result['title']}" for name, result in results.items()])
    speed.invert_yaxis()
    titles = ["images/s", "CPU ms per image", f"% of time waiting for data\n({training})"]
    for axes, title in zip([speed, cost, *rest], titles, strict=False):
        axes.set_xlabel(title)
        axes.set_xlim(0, 1.4 * axes.get_xlim()[1])
        axes.spines[["top", "right"]].set_visible(False)
    marks = dict(zip(*speed.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(marks.values(), marks.keys(), loc="outside lower right", ncols=2, frameon=False)
    machine = ", ".join(filter(None, (report["hardware"]["gpu"], report["hardware"]["cpu"])))
    figure.suptitle(f"{describe_run(report)}\n{machine}", fontsize=10)
    figure.savefig(path, dpi=110)


def _bar(axes: Any, place: int, value: float, colour: str, label: str, label_at: float | None = None) -> None:
    axes.barh(place, value, color=colour)
    axes.annotate(label, (label_at or value, place), (5, 0), textcoords="offset points", va="center", fontsize=9)
