"""Writes a comparison's tables, figures and policy."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._support.spelling import printable
from ..._support.spreadsheet import write_table
from ...recipe import Recipe
from ..display import chart
from ..effects.report import write_effects
from ..effects.runs import COLUMNS
from ..figures import plot_effects
from .findings import Findings
from .study import Study
from .wording import CLASSES_FIGURE, CLASSES_TABLE, MEASURES_FIGURE, POLICY_NAME, as_markdown

RESULTS_NAME, _MEASURES_TABLE = "results.md", "measures.csv"
_PANELS_IN_A_ROW = 3


def file_names(study: Study) -> list[str]:
    shared = [RESULTS_NAME, _MEASURES_TABLE, MEASURES_FIGURE, CLASSES_TABLE, CLASSES_FIGURE, POLICY_NAME]
    return [*shared, *(f"{arm.name}.csv" for arm in study.arms)]


def policy_for(study: Study, findings: Findings) -> dict[str, Mapping[str, Any]]:
    """Builds a `Recipe.per_class` that gives the last arm's harmed classes the baseline's settings, if it can."""
    first, last = study.arms[0].recipe, study.arms[-1].recipe
    undone = {}
    for name in sorted(findings.classes[-1].comparison.named("harmed")):
        before, after = _treatment(name, first), _treatment(name, last)
        if differing := {field: value for field, value in before.items() if value != after[field]}:
            undone[name] = {**last.per_class.get(name, {}), **differing}
    return {**last.per_class, **undone} if undone else {}


def _treatment(name: str, recipe: Recipe) -> dict[str, Any]:
    return {"original_prob": recipe.original_prob, "crop_scale": recipe.crop_scale, **recipe.per_class.get(name, {})}


def write_report(study: Study, findings: Findings, folder: Path) -> None:
    """Each file is replaced atomically, since another process may be writing the same files."""
    policy, comparisons = policy_for(study, findings), [found.comparison for found in findings.classes]
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as name:
        scratch = Path(name)
        for arm, runs in zip(study.arms, findings.runs, strict=True):
            rows = [
                (seed, *each) for seed, run in zip(findings.seeds, runs, strict=True) for each in run.classes.items()
            ]
            write_table(scratch / f"{arm.name}.csv", COLUMNS, rows)
        _write_measures(study, findings, scratch / _MEASURES_TABLE)
        _plot_measures(study, findings, scratch / MEASURES_FIGURE)
        write_effects(comparisons, scratch / CLASSES_TABLE)
        plot_effects(comparisons, scratch / CLASSES_FIGURE)
        (scratch / RESULTS_NAME).write_text(as_markdown(study, findings, bool(policy)), encoding="utf-8")
        if policy:
            (scratch / POLICY_NAME).write_text(
                json.dumps(policy, indent=2, ensure_ascii=False) + "\n", encoding="utf-8"
            )
        else:
            (folder / POLICY_NAME).unlink(missing_ok=True)
        for path in list(scratch.iterdir()):
            path.replace(folder / path.name)


def _write_measures(study: Study, findings: Findings, path: Path) -> None:
    rows: list[tuple[str | float, ...]] = [
        (arm.name, seed, *(each.values[row][column] for each in findings.measures.values()))
        for row, arm in enumerate(study.arms)
        for column, seed in enumerate(findings.seeds)
    ]
    write_table(path, ["arm", "seed", *findings.measures], rows)


def _plot_measures(study: Study, findings: Findings, path: Path) -> None:
    columns = min(len(findings.measures), _PANELS_IN_A_ROW)
    rows, places = -(-len(findings.measures) // columns), range(len(study.arms))
    ticks = [printable(arm.title.removeprefix(f"{study.swept}="))[:30] for arm in study.arms]
    with chart(path, 1 + 3 * columns, 2.6 * rows + 0.4) as figure:
        for number, (label, each) in enumerate(findings.measures.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            axes.plot(places, each.values, color="#999999", linewidth=0.6)
            axes.plot(places, [mean.value for mean in each.means], color="#0072b2", marker="o")
            axes.vlines(places, *zip(*((mean.low, mean.high) for mean in each.means), strict=True), color="#0072b2")
            axes.set(title=label, xlabel=study.swept, xlim=(-0.4, len(places) - 0.6))
            axes.set_xticks(places, ticks)
        figure.suptitle("Grey: each seed. Blue: the mean and its 95% interval", fontsize=9)
