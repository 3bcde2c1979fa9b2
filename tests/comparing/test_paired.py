"""compare's intervals and verdicts, against SciPy and by simulation under a known truth.

`python -m tests.comparing.test_paired` prints the rates of a longer simulation.
"""

import itertools

import numpy as np
import pytest
from scipy import special, stats

from dali_foraug.analysis.bias import intervals
from dali_foraug.analysis.comparison import paired
from dali_foraug.analysis.comparison.classes import class_changes

# The spread of a photo's difficulty, of what each arm makes of that photo, of a run's luck, and of each answer.
SPREADS = {"photos": (1, 1, 0, 0.01), "seeds": (0.3, 0, 0.2, 0.5), "both": (1, 0.3, 0.05, 0.4)}
TRUTHS = [(0.7, 0.7), (0.95, 0.95), (0.35, 0.7), (0.98, 0.9)]


def arms(random, seeds, photos, truths, spreads="both"):
    """Each arm's seeds×photos hits, for new photos and new seeds. `truths` are the arms' true accuracies."""
    shared, own, luck, noise = SPREADS[spreads]
    difficulty = random.normal(0, shared, photos)
    return [
        difficulty
        + random.normal(0, own, photos)
        + random.normal(0, luck, (seeds, 1))
        + random.normal(0, noise, (seeds, photos))
        < special.ndtri(truth) * np.linalg.norm(SPREADS[spreads])
        for truth in truths
    ]


def coverage(seeds, photos, truths, spreads, rounds):
    """How often the intervals of the first arm and of the change hold the truth."""
    random, held = np.random.default_rng(0), []
    for _ in range(rounds):
        before, after = arms(random, seeds, photos, truths, spreads)
        mean, change = paired.accuracy(before), paired.change(before, after)
        held.append([mean.low <= truths[0] <= mean.high, change.low <= truths[1] - truths[0] <= change.high])
    return np.mean(held, 0)


def verdicts(before, after, classes, alpha=0.025):
    """From hits. Classes 0 and 1 are mistaken for each other, 2 and 3, and so on."""
    labels = np.arange(classes).repeat(before.shape[1] // classes)
    found = class_changes(labels ^ ~before, labels ^ ~after, labels, list(map(str, range(classes))), alpha)
    return {effect.name: effect.verdict for effect in found.effects if effect.verdict != "unclear"}


def false_verdicts(seeds, photos, spreads, rounds):
    """How often equal arms get a verdict on val, on test or on a class. Each class has its own luck in a run."""
    random, claims, alpha = np.random.default_rng(1), [], paired.ALPHA / 3
    for _ in range(rounds):
        val, test = (np.dstack([arms(random, seeds, photos // 2, (0.7, 0.7), spreads) for _ in "ab"]) for _ in range(2))
        changes = [paired.change(*split, alpha) for split in (val, test)]
        claims.append(any(not each.low <= 0 <= each.high for each in changes) or bool(verdicts(*val, 2, alpha)))
    return np.mean(claims)


def test_seeds_that_agree_give_the_clopper_pearson_interval():
    for right in 0, 11, 32:
        ours = paired.accuracy(np.tile(np.arange(32) < right, (3, 1)))
        assert (ours.low, ours.high) == pytest.approx(stats.binomtest(right, 32).proportion_ci())


def test_countless_photos_give_scipys_paired_interval_and_test():
    old, new = np.array([0.50, 0.54, 0.49, 0.57]), np.array([0.51, 0.53, 0.53, 0.62])
    before, after = (np.linspace(0, 1, 500_000) < own[:, None] for own in (old, new))
    ours = paired.change(before, after)
    assert (ours.low, ours.high) == pytest.approx(tuple(stats.ttest_rel(new, old).confidence_interval()), abs=2e-3)
    expected = stats.ttest_rel(new, old, alternative="greater").pvalue
    assert paired.p_of_gain(before, after) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("spreads", SPREADS)
@pytest.mark.parametrize(("seeds", "photos"), [(3, 10), (5, 32), (5, 300)])
def test_intervals_hold_over_photos_and_seeds(seeds, photos, spreads):
    rates = [coverage(seeds, photos, truths, spreads, 250) for truths in TRUTHS]
    assert np.mean(rates, 0).min() >= 0.94 and np.min(rates) > 0.92  # one case alone has an error of 0.014


@pytest.mark.parametrize("spreads", SPREADS)
def test_equal_arms_seldom_get_a_verdict(spreads):
    assert false_verdicts(5, 100, spreads, 300) <= 0.05


def test_the_worst_group_and_the_biases_hold_their_rate():
    random, held = np.random.default_rng(0), []
    for _ in range(100):
        groups = [arms(random, 3, 30, [truth])[0] for truth in (0.6, 0.6, 0.6, 0.6, 0.9)]
        before, after = (
            paired.over_seeds([intervals.mean(run.astype(float)) for run in hits])
            for hits in arms(random, 3, 30, (0.4, 0.7))
        )
        found = {0.6: paired.over_seeds(paired.worst(groups)), 0.4: before, 0.3: paired.unpaired_change(before, after)}
        held.append([each.low <= truth <= each.high for truth, each in found.items()])
    assert np.mean(held, 0).min() >= 0.94


def test_the_worst_group_is_each_runs_own():
    taking_turns = [np.arange(100) < np.array(own)[:, None] for own in ([95, 60, 95, 60], [60, 95, 60, 95])]
    assert paired.over_seeds(paired.worst(taking_turns)).value == 0.6


def test_a_large_gain_on_few_photos_is_found():
    random = np.random.default_rng(0)
    assert np.mean([paired.change(*arms(random, 5, 32, (0.35, 0.7)), 0.05 / 3).low > 0 for _ in range(200)]) > 0.7


@pytest.mark.parametrize(("seeds", "photos"), [(3, 5), (5, 100)])
def test_equal_arms_seldom_name_any_class(seeds, photos):
    random = np.random.default_rng(0)
    assert np.mean([bool(verdicts(*arms(random, seeds, 8 * photos, (0.8, 0.8)), 8)) for _ in range(100)]) <= 0.05


def test_a_harmed_class_is_named_and_seldom_its_unharmed_twin():
    random, truths = np.random.default_rng(0), (0.8, np.repeat([0.45, 0.8, 0.8, 0.8], 100))
    found = [verdicts(*arms(random, 5, 400, truths), 4) for _ in range(100)]
    assert np.mean([each.get("0") == "harmed" for each in found]) > 0.9
    assert np.mean([each.get("1") == "harmed" for each in found]) < 0.05


def test_twins_that_take_turns_to_lose_are_both_harmed():
    shares = np.ones((5, 4))
    shares[:, :2] = [(0.0, 1.0), (0.9, 0.1), (0.2, 0.9), (1.0, 0.1), (0.5, 0.5)]
    assert stats.ttest_rel(shares[:, 0], np.ones(5)).pvalue > 0.05
    after = (np.arange(100) < 100 * shares[..., None]).reshape(5, 400)
    assert verdicts(np.ones_like(after), after, 4) == {"0": "harmed", "1": "harmed"}


if __name__ == "__main__":
    print("seeds photos spreads  least coverage of a mean, of a change  false verdicts")
    for case in itertools.product([3, 5, 10], [10, 32, 300, 2000], SPREADS):
        least = np.min([coverage(*case[:2], truths, case[2], 2000) for truths in TRUTHS], 0)
        print(*case, least.round(3), false_verdicts(*case, 2000).round(3), flush=True)
