"""The findings as tables and sentences, for the terminal and for results.md."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from ..._support.messages import first_few
from ..._support.spelling import printable
from ..display import align, with_interval
from .findings import ACCURACY, ClassFindings, Findings
from .paired import ALPHA, Mean
from .study import Study

MEASURES_FIGURE, CLASSES_FIGURE, CLASSES_TABLE = "measures.png", "class-effects.png", "class-effects.csv"
POLICY_NAME = "policy.json"
_MOST_CLASS_ROWS = 20


def describe(study: Study) -> list[str]:
    """What is trained, in a few sentences."""
    train, val = study.photos.train, study.photos.val
    changes = [f"{name[6:]}={value}" for name, value in study.settings().items() if name.startswith("--set ")]
    epochs = f"{study.epochs} epoch{'s' * (study.epochs > 1)}"
    return [
        f"{study.model}, {'from scratch' if study.from_scratch else 'fine-tuned'}: {epochs} in batches of "
        f"{study.batch_size}, at a learning rate of {study.learning_rate:g}.",
        f"Recipe: the default{', but for ' + ', '.join(changes) if changes else ''}.",
        f"Photos: {len(train.labels):,} to train on, {train.pairs:,} of them with a cut-out, and {len(val.labels):,} "
        f"to validate on, in {len(study.pack.classes):,} classes.",
        *study.photos.notes,
    ]


def as_text(study: Study, findings: Findings, has_policy: bool) -> str:
    tables = [_measures(study, findings), *(_classes(study, each) for each in findings.classes)]
    verdict = "\n".join(map(printable, _verdict(study, findings, has_policy, repr)))
    return "\n\n".join([*map(align, tables), "\n".join(_caveats(study, findings)), verdict])


def as_markdown(study: Study, findings: Findings, has_policy: bool) -> str:
    parts = [
        f"# {_escaped(f'A sweep of {study.swept}') if study.swept else 'With and without ForAug'}",
        "\n".join(f"- {_escaped(line)}" for line in describe(study)),
        "## Accuracy and biases",
        _markdown_table(_measures(study, findings)),
        " ".join(_caveats(study, findings)),
        f"![Each measure, with a line for each seed]({MEASURES_FIGURE})",
        "## Classes",
        *(_markdown_table(_classes(study, each)) for each in findings.classes),
        "A class is harmed or helped if its change holds after allowing for the number of classes. Two that the "
        f"models confuse are also tested together. {CLASSES_TABLE} has all classes.",
        f"![Each class's change in accuracy]({CLASSES_FIGURE})",
        "## Verdict",
        *map(_escaped, _verdict(study, findings, has_policy, lambda name: f"“{name}”")),
    ]
    return "\n\n".join(parts) + "\n"


def _measures(study: Study, findings: Findings) -> list[list[str]]:
    """A column per arm. A sweep has too many arms for that, so it gets a row per measure and arm."""
    if not study.swept:
        rows = [["", *(arm.title for arm in study.arms), "change"]]
        for label, each in findings.measures.items():
            means = [with_interval(mean[:3], each.digits) for mean in each.means]
            rows.append([label, *means, with_interval(each.changes[0][:3], each.digits, "+")])
        return rows
    rows = [["", "", "mean", "change"]]
    for label, each in findings.measures.items():
        changes = ["", *(with_interval(mean[:3], each.digits, "+") for mean in each.changes)]
        for arm, mean, change in zip(study.arms, each.means, changes, strict=True):
            rows.append(["" if change else label, arm.title, with_interval(mean[:3], each.digits), change])
    return rows


def _classes(study: Study, found: ClassFindings) -> list[list[str]]:
    twins = found.changes.twins
    rows = [
        [
            effect.name,
            *(f"{100 * accuracy:.1f}" for accuracy in (effect.without, effect.augmented)),
            with_interval([100 * each for each in found.changes.intervals[effect.name][:3]], 1, "+"),
            f"harmed, with {twins[effect.name]}" if effect.name in twins else effect.verdict,
        ]
        for effect in found.comparison.classes
    ]
    if (hidden := len(rows) - _MOST_CLASS_ROWS) > 1:
        rows[_MOST_CLASS_ROWS // 2 : -_MOST_CLASS_ROWS // 2] = [[f"({hidden:,} more)", "", "", "", ""]]
    return [["accuracy by class (%)", study.arms[0].title, found.arm.title, "change", ""], *rows]


def _caveats(study: Study, findings: Findings) -> list[str]:
    lines = [
        f"In brackets: 95% intervals over {len(findings.seeds)} seeds, paired for the changes. They cover the luck of "
        "training, not the choice of validation photos."
    ]
    if findings.alpha < ALPHA:
        lines.append(f"Those of a measure's changes hold together, so each is a {1 - findings.alpha:.1%} interval.")
    if study.bias_images:
        lines.append(f"The biases are measured on {study.bias_images:,} validation objects.")
    else:
        lines.append("No biases are measured, since no validation photo has an object and a background.")
    if findings.undefined:
        lines.append(f"Left out, since some run gave no figure: {'; '.join(findings.undefined)}.")
    return lines


def _verdict(study: Study, findings: Findings, has_policy: bool, quoted: Callable[[str], str]) -> list[str]:
    lines = []
    if len(findings.seeds) < study.seeds:
        lines.append(f"Unfinished: this is from {len(findings.seeds)} of {study.seeds} seeds, and may change.")
    accuracy = findings.measures[ACCURACY]
    for found, change in zip(findings.classes, accuracy.changes, strict=True):
        subject = f"{found.arm.title}, against {study.arms[0].title}," if study.swept else "ForAug"
        lines.append(_on_accuracy(subject, change))
        for verdict, verb in ("harmed", "harms"), ("helped", "helps"):
            names = [quoted(name) for name in found.comparison.named(verdict)]
            if names:
                lines[-1] += f" It {verb} {first_few(names if verdict == 'harmed' else names[::-1])}."
            elif verdict == "harmed":
                lines[-1] += " No class is clearly harmed."
    labels = study.photos.val.labels
    if all(mean.low <= 100 * np.bincount(labels).max() / len(labels) for mean in accuracy.means):
        lines.append(
            "These models do not clearly beat always naming the commonest class. Try more --epochs or --seeds."
        )
    if has_policy:
        lines.append(
            f"{POLICY_NAME} is a per_class that spares the classes harmed {'at ' * bool(study.swept)}{found.arm.title}."
        )
    return lines


def _on_accuracy(subject: str, change: Mean) -> str:
    if change.low > 0:
        return f"{subject} helps: accuracy rises by {change.value:.1f} points ({change.low:.1f} to {change.high:.1f})."
    if change.high < 0:
        fall, least, most = -change.value, -change.high, -change.low
        return f"{subject} hurts: accuracy falls by {fall:.1f} points ({least:.1f} to {most:.1f})."
    return (
        f"{subject} makes no clear difference: the change in accuracy lies between {change.low:+.1f} and "
        f"{change.high:+.1f} points, and more --seeds would narrow that."
    )


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
    return "\n".join([header, "| --- " * len(rows[0]) + "|", *body])


def _escaped(text: str) -> str:
    """Escapes Markdown, so a class name cannot become a link, tag or cell. Intervals keep their brackets."""
    return re.sub(r"[\\`*|<>&~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|:(?=//)|@", r"\\\g<0>", printable(text))
