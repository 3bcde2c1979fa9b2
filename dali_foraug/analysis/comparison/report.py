"""Writes a comparison's tables, figures and policy."""

import base64
import tempfile
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

import numpy as np

from ..._support.spelling import printable
from ..._support.spreadsheet import Cell, write_table
from ..bias.intervals import Estimate
from ..display import chart
from ..effects.report import write_effects, write_policy
from ..effects.runs import COLUMNS
from ..figures import plot_effects
from .classes import places_by_label
from .findings import Findings
from .groups import Groups
from .policy import policy_for
from .saved_models import MODELS_NAME
from .sheet import write_sheet
from .study import Study
from .verdict import POLICY_NAME, verdict
from .wording import CLASSES_FIGURE, CLASSES_TABLE, GROUPS_TABLE, MEASURES_FIGURE, SHEET, as_markdown, as_text

RESULTS_NAME, PREDICTIONS_TABLE, _MEASURES_TABLE = "results.md", "predictions.csv", "measures.csv"
_OPTIONAL = POLICY_NAME, SHEET, GROUPS_TABLE
_PANELS_IN_A_ROW = 3


@dataclass(frozen=True)
class Report:
    """What `compare` found. `print` gives its tables, and a notebook shows them with the figures."""

    folder: Path
    verdict: str
    accuracy: dict[str, dict[str, Estimate]]  # by split, then by arm, from 0 to 1
    changes: dict[str, dict[str, Estimate]]  # the same for each later arm's difference from the first
    _text: str = field(repr=False)
    _markdown: str = field(repr=False)

    def __str__(self) -> str:
        return self._text

    def _repr_markdown_(self) -> str:
        return self._markdown


def file_names(study: Study) -> list[str]:
    tables = [_MEASURES_TABLE, CLASSES_TABLE, PREDICTIONS_TABLE, *(f"{arm.name}.csv" for arm in study.arms)]
    return [RESULTS_NAME, MEASURES_FIGURE, CLASSES_FIGURE, MODELS_NAME, *_OPTIONAL, *tables]


def write_report(study: Study, findings: Findings, groups: Groups, folder: Path) -> Report:
    """Each file is replaced atomically, since another process may be writing the same files."""
    policy, comparisons = policy_for(study, findings), [found.comparison for found in findings.classes]
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as name:
        scratch = Path(name)
        _write_class_accuracies(study, findings, scratch)
        _write_measures(study, findings, scratch / _MEASURES_TABLE)
        _plot_measures(study, findings, scratch / MEASURES_FIGURE)
        write_effects(comparisons, scratch / CLASSES_TABLE)
        titled = [replace(each, baseline=f"{study.arms[0].name}, on val.csv") for each in comparisons]
        plot_effects(titled, scratch / CLASSES_FIGURE)
        if findings.knows_photos:
            columns = ["split", "key", "class", "arm", "seed", "answer"]
            write_table(scratch / PREDICTIONS_TABLE, columns, _predictions(study, findings))
            write_sheet(study, findings, scratch / SHEET)
        if findings.groups:
            _write_groups(study, findings, groups, scratch / GROUPS_TABLE)
        if policy.per_class:
            write_policy(policy.per_class, scratch / POLICY_NAME)

        figures = {path.name: base64.b64encode(path.read_bytes()).decode() for path in scratch.glob("*.png")}
        page = as_markdown(study, findings, policy, {name: name for name in figures}.get)
        (scratch / RESULTS_NAME).write_text(page, encoding="utf-8")
        for name in _OPTIONAL:
            if not (scratch / name).exists():
                (folder / name).unlink(missing_ok=True)
        for path in list(scratch.iterdir()):
            path.replace(folder / path.name)
    arms, inline = [arm.name for arm in study.arms], {k: f"data:image/png;base64,{v}" for k, v in figures.items()}
    return Report(
        folder,
        "\n".join(map(printable, verdict(study, findings, policy, repr))),
        {split: dict(zip(arms, each.means, strict=True)) for split, each in findings.accuracy.items()},
        {split: dict(zip(arms[1:], each.changes, strict=True)) for split, each in findings.accuracy.items()},
        as_text(study, findings, policy),
        as_markdown(study, findings, policy, inline.get),
    )


def _write_class_accuracies(study: Study, findings: Findings, folder: Path) -> None:
    places = places_by_label(study.photos.val.labels)
    for arm, answers in zip(study.arms, findings.answers["val"], strict=True):
        rows = [
            (seed, study.pack.classes[label], float((own[at] == label).mean()))
            for seed, own in zip(findings.seeds, answers, strict=True)
            for label, at in places.items()
        ]
        write_table(folder / f"{arm.name}.csv", COLUMNS, rows)


def _predictions(study: Study, findings: Findings) -> Iterator[tuple[Cell, ...]]:
    classes = study.pack.classes
    for split, by_arm in findings.answers.items():
        part = study.photos.scored[split]
        photos = list(zip(part.keys(study.pack), part.labels.tolist(), strict=True))
        for arm, by_seed in zip(study.arms, by_arm, strict=True):
            for seed, answers in zip(findings.seeds, by_seed.tolist(), strict=True):
                for (key, label), answer in zip(photos, answers, strict=True):
                    yield split, key, classes[label], arm.name, seed, classes[answer]


def _write_groups(study: Study, findings: Findings, groups: Groups, path: Path) -> None:
    rows: list[tuple[Cell, ...]] = [
        (split, *cell, len(places), arm.name, *astuple(mean))
        for split, (*measures, _) in findings.groups.items()
        for (cell, places), measure in zip(groups[split].items(), measures, strict=True)
        for arm, mean in zip(study.arms, measure.means, strict=True)
    ]
    write_table(path, ["split", "class", "group", "photos", "arm", "accuracy", "low", "high"], rows)


def _write_measures(study: Study, findings: Findings, path: Path) -> None:
    rows: list[tuple[Cell, ...]] = [
        (arm.name, seed, *(each.scale * each.values[row][column] for each in findings.measures))
        for row, arm in enumerate(study.arms)
        for column, seed in enumerate(findings.seeds)
    ]
    write_table(path, ["arm", "seed", *(each.label for each in findings.measures)], rows)


def _plot_measures(study: Study, findings: Findings, path: Path) -> None:
    columns = min(len(findings.measures), _PANELS_IN_A_ROW)
    rows, places = -(-len(findings.measures) // columns), range(len(study.arms))
    ticks = [printable(arm.title.removeprefix(f"{study.swept}="))[:30] for arm in study.arms]
    with chart(path, 1 + 3.2 * columns, 2.6 * rows + 0.4) as figure:
        for number, each in enumerate(findings.measures, 1):
            means, lows, highs = each.scale * np.array(list(map(astuple, each.means)), float).T
            axes = figure.add_subplot(rows, columns, number)
            axes.plot(places, each.scale * np.array(each.values), color="#999999", linewidth=0.6)
            axes.plot(places, means, color="#0072b2", marker="o")
            axes.vlines(places, lows, highs, color="#0072b2")
            axes.set(xlabel=study.swept, xlim=(-0.4, len(places) - 0.6))
            axes.set_title(each.label, fontsize=9)
            axes.set_xticks(places, ticks)
        figure.suptitle("Grey: each seed. Blue: the mean and its 95% interval", fontsize=9)
