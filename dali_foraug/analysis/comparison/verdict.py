"""The findings in plain sentences. Each claim rests on an interval."""

from collections.abc import Callable, Iterator
from dataclasses import astuple

import numpy as np

from ..._support.messages import first_few
from ..._support.options import option
from ..bias.intervals import Estimate
from .findings import Findings, Measure
from .length import least_steps
from .paired import LEAST_SEEDS, change, unpaired_change
from .policy import Policy
from .study import Study

POLICY_NAME = "policy.json"
Quote = Callable[[str], str]


def verdict(study: Study, findings: Findings, policy: Policy, quoted: Quote) -> list[str]:
    lines, seeds = [], len(findings.seeds)
    if seeds < study.seeds:
        lines.append(f"Unfinished: this is from {seeds} of {study.seeds} seeds, and may change.")
    if study.steps < (least := least_steps(study.from_scratch)):
        lines.append(
            f"Each run had only {study.steps:,} steps, and may not have converged. For {least:,} or more, leave out "
            f"{option('epochs')} and give another {option('output')}."
        )
    if seeds < LEAST_SEEDS:
        lines.append(f"There are too few seeds for an interval or a verdict, which need {LEAST_SEEDS}.")
        for number, arm in enumerate(study.arms[1:], 1):
            moves = (f"{_move(each, number)} on {split}" for split, each in findings.accuracy.items())
            lines.append(
                f"{'At ' + arm.title if study.swept else 'With ForAug'}, accuracy goes {', and '.join(moves)}."
            )
        return lines
    lines += _on_sweep(study, findings, quoted) if study.swept else _on_foraug(findings, quoted)
    labels = study.photos.val.labels
    if all((mean.low or 0) <= np.bincount(labels).max() / len(labels) for mean in findings.accuracy["val"].means):
        lines.append("On val, these models do not clearly beat always naming the commonest class.")
    return [*lines, *_on_policy(study, policy, quoted)]


def _on_foraug(findings: Findings, quoted: Quote) -> Iterator[str]:
    signs = {split: _sign(each.changes[0]) for split, each in findings.accuracy.items()}
    shortcut = findings.biases.get("shortcut")
    leans = shortcut is not None and _sign(shortcut.means[0]) > 0
    baselines = [each.means[0] for each in findings.accuracy.values()]
    is_shifted = _sign(unpaired_change(baselines[0], baselines[-1])) < 0
    # A loss on test, or one on val that the shortcut cannot explain, is an answer.
    least_loss = -(findings.accuracy["val"].changes[0].high or 0)
    is_explained = shortcut is not None and least_loss <= (shortcut.means[0].high or 0)
    is_hidden = leans and is_explained and not is_shifted and signs["val"] <= 0 and not signs.get("test")
    yield " ".join([_headline(signs, is_hidden), *(_on_split(split, findings, 1) for split in reversed(signs))])
    for split, rows in findings.groups.items():
        yield _on_change(f"On {split}, the worst group's accuracy", rows[-1], 1)
    if shortcut and leans:
        yield (
            f"The model without ForAug leans on the background: it loses {_points(shortcut.means[0])} when val's "
            "objects stand on other classes' backgrounds. "
            + _on_change("With ForAug, accuracy there", findings.biases["other classes"], 1)
        )
    if is_hidden:
        yield "The val photos reward that shortcut, so val cannot show the gain. " + (
            "Nor are the test photos clearly harder for that model: add more, from other surroundings."
            if "test" in signs
            else "To measure it, give the pack a test split of photos in other surroundings."
        )
    yield _on_classes(findings, 1, quoted)


def _headline(signs: dict[str, int], is_hidden: bool) -> str:
    if is_hidden:
        return "These photos cannot show whether ForAug helps."
    gains, losses = ([split for split in signs if signs[split] == sign] for sign in (1, -1))
    if gains and losses:
        return f"ForAug is a trade: it helps on {gains[0]} and hurts on {losses[0]}."
    if not gains and not losses:
        return "ForAug makes no clear difference."
    return f"ForAug {'helps' if gains else 'hurts'} on {' and '.join(gains or losses)}."


def _on_sweep(study: Study, findings: Findings, quoted: Quote) -> Iterator[str]:
    for number, arm in enumerate(study.arms[1:], 1):
        title = f"{arm.title}, against {study.arms[0].title}:"
        yield f"{title} {_on_split('val', findings, number)} {_on_classes(findings, number, quoted)}"
    best = int(np.argmax([mean.value or 0 for mean in findings.accuracy["val"].means]))
    hits = findings.answers["val"] == study.photos.val.labels
    is_clear = all(_sign(change(own, hits[best], findings.alpha)) > 0 for own in np.delete(hits, best, 0))
    yield f"The best on val is {study.arms[best].title}{'' if is_clear else ', though not clearly'}."
    if test := findings.accuracy.get("test"):
        yield _on_split("test", findings, best) if best else f"On test, its accuracy is {test.means[0].value:.1%}."
    if (shortcut := findings.biases.get("shortcut")) and _sign(shortcut.means[best]) > 0:
        yield (
            f"That model leans on the background: it loses {_points(shortcut.means[best])} when val's objects stand "
            "on other classes' backgrounds. The val photos reward that shortcut."
        )


def _on_split(split: str, findings: Findings, arm: int) -> str:
    return _on_change(f"On {split}, accuracy", findings.accuracy[split], arm)


def _on_change(subject: str, measure: Measure, arm: int) -> str:
    estimate = measure.changes[arm - 1]
    value, low, high = (round(100 * (each or 0), 9) for each in astuple(estimate))
    moves = f"{subject} {'rises' if value > 0 else 'falls' if value else 'goes'} {_move(measure, arm)}"
    if _sign(estimate):
        return f"{moves}, by {_points(estimate)}."
    return f"{moves}, but the true change may be anything from {low:+.1f} to {high:+.1f} points."


def _on_classes(findings: Findings, arm: int, quoted: Quote) -> str:
    named = findings.classes[arm - 1].comparison.named
    harmed, helped = (first_few(list(map(quoted, names))) for names in (named("harmed"), named("helped")[::-1]))
    harms = f"On val it harms {harmed}." if harmed else "No class is clearly harmed on val."
    return f"{harms} It helps {helped}." if helped else harms


def _on_policy(study: Study, policy: Policy, quoted: Quote) -> Iterator[str]:
    if policy.lost_shortcuts:
        yield (
            f"No policy is offered for {first_few(list(map(quoted, policy.lost_shortcuts)))}: the loss is no more than "
            "the backgrounds gave, and a policy would bring that shortcut back."
        )
    if policy.unexplained:
        yield (
            f"No policy is offered for {first_few(list(map(quoted, policy.unexplained)))}: the loss may be only a lost "
            "shortcut. Too few of their cut-outs in val were measured to tell."
        )
    if policy.per_class:
        arm = study.arms[-1]
        yield f"{POLICY_NAME} is a per_class that spares classes harmed {'at ' * bool(study.swept)}{arm.title}."
    if policy.twins:
        yield (
            f"With ForAug, the models do little better than guess between {first_few(list(map(quoted, policy.twins)))} "
            "and the classes most like them. The policy lets those go by their backgrounds again."
        )


def _sign(estimate: Estimate) -> int:
    """1 or -1 if the interval leaves out 0, and otherwise 0."""
    return ((estimate.low or 0) > 0) - ((estimate.high or 0) < 0)


def _move(measure: Measure, arm: int) -> str:
    return "from {:.1%} to {:.1%}".format(*(measure.means[each].value for each in (0, arm)))


def _points(clear: Estimate) -> str:
    value, *ends = (abs(100 * (each or 0)) for each in (clear.value, clear.low, clear.high))
    return f"{value:.1f} points ({min(ends):.1f} to {max(ends):.1f})"
