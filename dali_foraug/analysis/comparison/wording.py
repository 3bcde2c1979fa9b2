"""The findings as tables, for the terminal and for results.md."""

import re
from collections.abc import Callable, Iterator, Sequence

from ..._support.options import option
from ..._support.spelling import printable
from ..bias.intervals import Estimate
from ..display import align, with_interval
from .findings import ClassFindings, Findings, Measure
from .paired import LEAST_SEEDS
from .policy import Policy
from .study import LEAST_FOR_PLACEMENT, Study
from .verdict import verdict

MEASURES_FIGURE, CLASSES_FIGURE, SHEET = "measures.png", "class-effects.png", "fixed-and-broken.png"
CLASSES_TABLE, GROUPS_TABLE = "class-effects.csv", "group-accuracy.csv"
_MOST_ROWS = 20

Table = list[list[str]]


def describe(study: Study) -> list[str]:
    """What is trained, in a few sentences."""
    train = study.photos.train
    changes = [f"{name[6:]}={value}" for name, value in study.settings().items() if name.startswith("--set ")]
    scored = " and ".join(f"{len(part.labels):,} in {split}" for split, part in study.photos.scored.items())
    return [
        f"{study.model}, {'from scratch' if study.from_scratch else 'fine-tuned'}: {study.steps:,} steps, which are "
        f"{study.epochs:,} epoch{'s' * (study.epochs > 1)} in batches of {study.batch_size}, at a learning rate of "
        f"{study.learning_rate:g}.",
        f"Recipe: the default{', but for ' + ', '.join(changes) if changes else ''}.",
        f"Photos of {len(study.pack.classes):,} classes: {len(train.labels):,} to train on, {train.pairs:,} of them "
        f"with a cut-out. Scored: {scored}.",
        *study.photos.notes,
    ]


def as_text(study: Study, findings: Findings, policy: Policy) -> str:
    tables = [
        _table(study, "", findings.measures),
        *_groups(study, findings),
        *(_classes(study, each) for each in findings.classes),
    ]
    sentences = _method(study, findings), map(printable, verdict(study, findings, policy, repr))
    return "\n\n".join([*map(align, tables), *map("\n".join, sentences)])


def as_markdown(study: Study, findings: Findings, policy: Policy, address_of: Callable[[str], str | None]) -> str:
    """`address_of` gives a figure's address from its file's name, or None if there is no such figure."""

    def figure(description: str, name: str) -> list[str]:
        return [f"![{description}]({address})"] if (address := address_of(name)) else []

    parts = [
        f"# {_escaped(f'A sweep of {study.swept}') if study.swept else 'With and without ForAug'}",
        "\n".join(f"- {_escaped(line)}" for line in describe(study)),
        "## Verdict",
        *map(_escaped, verdict(study, findings, policy, lambda name: f"“{name}”")),
        "## Accuracy and biases",
        *map(_markdown_table, [_table(study, "", findings.measures), *_groups(study, findings)]),
        " ".join(_method(study, findings)),
        *figure("Each measure, with a line for each seed", MEASURES_FIGURE),
        *figure("The photos that were fixed and broken", SHEET),
        "## Classes",
        *(_markdown_table(_classes(study, each)) for each in findings.classes),
        "A class is harmed or helped if its change holds after allowing for the number of classes. Two that the "
        f"models confuse are also tested together. {CLASSES_TABLE} has all classes.",
        *figure("Each class's change in accuracy", CLASSES_FIGURE),
    ]
    return "\n\n".join(parts) + "\n"


def _cell(estimate: Estimate, scale: int, sign: str = "") -> str:
    numbers = [None if each is None else scale * each for each in (estimate.value, estimate.low, estimate.high)]
    return with_interval(numbers, 2 if scale == 1 else 1, sign)


def _table(study: Study, title: str, measures: Sequence[Measure]) -> Table:
    """A column per arm. A sweep has too many arms for that, so it gets a row per measure and arm."""
    rows = [[title, "", "mean", "change"] if study.swept else [title, *(arm.title for arm in study.arms), "change"]]
    for each in measures:
        means = [_cell(mean, each.scale) for mean in each.means]
        changes = [_cell(change, each.scale, "+") for change in each.changes]
        if study.swept:
            by_arm = zip(study.arms, means, ["", *changes], strict=True)
            rows += [["" if change else each.label, arm.title, mean, change] for arm, mean, change in by_arm]
        else:
            rows.append([each.label, *means, *changes])
    return rows


def _groups(study: Study, findings: Findings) -> list[Table]:
    shown, title = [], "accuracy by class and group (%)"
    for *cells, worst in findings.groups.values():
        if len(cells) > _MOST_ROWS:
            cells = sorted(cells, key=lambda cell: min(mean.value or 0 for mean in cell.means))[:_MOST_ROWS]
            title = f"the lowest accuracies in {GROUPS_TABLE} (%)"
        shown += [*cells, worst]
    return [_table(study, title, shown)] if shown else []


def _classes(study: Study, found: ClassFindings) -> Table:
    changes = found.changes
    rows = [
        [
            effect.name,
            *(f"{100 * accuracy:.1f}" for accuracy in (effect.without, effect.augmented)),
            _cell(changes.intervals[effect.name], 100, "+"),
            f"harmed, with {changes.twins[effect.name]}" if effect.name in changes.harmed_as_twins else effect.verdict,
        ]
        for effect in changes.effects
    ]
    if (hidden := len(rows) - _MOST_ROWS) > 1:
        rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [[f"({hidden:,} more)", "", "", "", ""]]
    return [["accuracy on val by class (%)", study.arms[0].title, found.arm.title, "change", ""], *rows]


def _method(study: Study, findings: Findings) -> Iterator[str]:
    if len(findings.seeds) >= LEAST_SEEDS:
        yield f"In brackets: 95% intervals over {len(findings.seeds)} seeds and the choice of photos."
        splits = " and ".join(findings.accuracy)
        yield f"The verdicts share the 5%, so each change on {splits} has a {1 - findings.alpha:.1%} interval."
    if findings.groups and (ungrouped := findings.accuracy.keys() - findings.groups.keys()):
        yield f"The groups file names no photo of {ungrouped.pop()}."
    if findings.knows_photos and findings.seeds[0] == 0:
        scores = " and ".join(f"{each.values[-1][0]:.1%} on {split}" for split, each in findings.accuracy.items())
        yield f"The saved models are seed 0's, and the last arm's scored {scores}."
    if not findings.knows_photos:
        yield (
            "Runs of release 0.4 kept no models and no answers to single photos. For those, narrower intervals, test "
            f"and groups, give another {option('output')}."
        )
    if not study.bias_images:
        yield "No biases are measured, since no val photo has an object and a background."
    elif findings.knows_photos:
        too_few = f" Centre and size bias need {LEAST_FOR_PLACEMENT}." * (study.bias_images < LEAST_FOR_PLACEMENT)
        yield f"The biases are measured on {study.bias_images:,} of val's objects.{too_few}"


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
    return "\n".join([header, "| --- " * len(rows[0]) + "|", *body])


def _escaped(text: str) -> str:
    """Escapes Markdown, so a class name cannot become a link, tag or cell. Intervals keep their brackets."""
    return re.sub(r"[\\`*|<>&~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|:(?=//)|@", r"\\\g<0>", printable(text))
