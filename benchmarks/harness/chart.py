"""The report of `dali-foraug bench`, as a chart."""

from pathlib import Path
from textwrap import wrap
from typing import Any

from dali_foraug.errors import require

from ..peers.contenders import CONTENDERS
from .report import describe_processors, describe_run, describe_verdict, warnings_of
from .verdicts import Figures

_OURS, _PEER, _FLOOR, _WARNING = "#0072b2", "#999999", "#dddddd", "#b34700"
_LETTERS_AN_INCH, _INCHES_A_LINE = 12, 0.2


def save_chart(report: Figures, path: Path) -> None:
    results = {name: result for name, result in report["contenders"].items() if result["status"] == "ok"}
    training = report["settings"]["model"]
    width = 14 if training else 12
    remarks = [*((warning, _WARNING) for warning in warnings_of(report)), (describe_verdict(report), "black")]
    lines = [(line, colour) for remark, colour in remarks for line in wrap(remark, width * _LETTERS_AN_INCH)]
    heights = 1.7 + 0.4 * len(results), _INCHES_A_LINE * (len(lines) + 1)
    figure = require("matplotlib.figure", "bench").Figure(figsize=(width, sum(heights)), layout="constrained")
    bars, footer = figure.subfigures(2, height_ratios=heights)
    for place, (line, colour) in enumerate(lines):
        footer.text(0.01, 1 - (place + 1) / (len(lines) + 1), line, color=colour, va="center", parse_math=False)
    speed, cost, *rest = bars.subplots(1, 2 + bool(training), sharey=True, width_ratios=[2, 1, 1][: 2 + bool(training)])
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
        ratio = f"  ({fastest} is {warm['speedup_of'][fastest]:.1f}× as fast)" if fastest not in (None, name) else ""
        _bar(speed, place, rate, colour, f"{rate:,.0f}{ratio}", reach)
        _bar(cost, place, milliseconds := 1e3 * warm["cpu_seconds_per_image"], colour, f"{milliseconds:.2f}")
        if result["training"]:
            _bar(rest[0], place, share := 100 * result["training"]["wait_share"], colour, f"{share:.1f}")

    speed.set_yticks(range(len(results)), [f"{name}: {result['title']}" for name, result in results.items()])
    speed.invert_yaxis()
    titles = ["images per second", "CPU ms per image", f"% of the time waiting for data\n({training})"]
    for axes, title in zip([speed, cost, *rest], titles, strict=False):
        axes.set_xlabel(title)
        axes.set_xlim(0, 1.4 * axes.get_xlim()[1])
        axes.spines[["top", "right"]].set_visible(False)
    marks = dict(zip(*speed.get_legend_handles_labels()[::-1], strict=True))
    bars.legend(marks.values(), marks.keys(), loc="outside lower right", ncols=2, frameon=False)
    bars.suptitle(f"{describe_run(report)}\n{describe_processors(report)}", fontsize=10)
    figure.savefig(path, dpi=110)


def _bar(axes: Any, place: int, value: float, colour: str, label: str, label_at: float | None = None) -> None:
    axes.barh(place, value, color=colour)
    axes.annotate(label, (label_at or value, place), (5, 0), textcoords="offset points", va="center", fontsize=9)
