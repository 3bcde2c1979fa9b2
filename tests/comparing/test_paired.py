"""compare's intervals and verdicts, against SciPy and by simulation under a known truth."""

import numpy as np
import pytest
from scipy import stats

from dali_foraug.analysis.comparison.classes import class_changes
from dali_foraug.analysis.comparison.paired import change, mean_of
from dali_foraug.analysis.comparison.results import Result


def accuracies(random, shape, photos, level, gain=0.0):
    """Two arms whose runs share each seed's luck, and are each scored on so many photos."""
    luck = random.normal(0, 0.02, shape)
    return [random.binomial(photos, (level + luck + extra).clip(0, 1)) / photos for extra in (0, gain)]


def test_they_are_scipys_paired_test_and_interval():
    before, after = [0.70, 0.74, 0.69, 0.77], [0.73, 0.75, 0.74, 0.79]
    ours = change(before, after, step=0.001)
    assert ours[1:3] == pytest.approx(stats.ttest_rel(after, before).confidence_interval())
    assert ours[3:] == pytest.approx(
        [stats.ttest_rel(after, before, alternative=a).pvalue for a in ("less", "greater")]
    )
    assert mean_of(before)[1:3] == pytest.approx(stats.ttest_1samp(before, 0).confidence_interval())


@pytest.mark.parametrize("seeds", [2, 5, 10])
def test_equal_arms_differ_about_one_time_in_twenty(seeds):
    pairs = zip(*accuracies(np.random.default_rng(seeds), (2000, seeds), 300, 0.75), strict=True)
    claims = [not (found := change(*pair, step=1 / 300)).low <= 0 <= found.high for pair in pairs]
    assert 0.025 < np.mean(claims) < 0.065


@pytest.mark.parametrize(("seeds", "photos", "level"), [(2, 4, 0.7), (3, 10, 0.9), (5, 20, 0.95), (5, 300, 0.7)])
def test_intervals_hold_with_few_photos(seeds, photos, level):
    runs = accuracies(np.random.default_rng(0), (1000, seeds), photos, level, -0.1)
    found = [change(before, after, step=1 / photos) for before, after in zip(*runs, strict=True)]
    assert np.mean([each.low <= -0.1 <= each.high for each in found]) > 0.935
    means = [mean_of(values, step=1 / photos) for values in runs[0]]
    assert np.mean([each.low <= level <= each.high for each in means]) > 0.935


def test_one_photo_in_both_of_two_seeds_is_no_certainty():
    assert change([0.9, 0.9], [1.0, 1.0], step=0.1).low < 0


def verdicts(before, after, photos):
    """From seeds×classes accuracies. Classes 0 and 1 are mistaken for each other, 2 and 3, and so on."""
    names = [str(label) for label in range(before.shape[1])]

    def result(run):
        mistakes = {name: {str(int(name) ^ 1): 1 + round(photos * (1 - run[int(name)]))} for name in names}
        return Result(run.mean(), dict(zip(names, run, strict=True)), mistakes, {})

    found = class_changes([*map(result, before)], [*map(result, after)], dict.fromkeys(names, photos), 0.05)
    return {effect.name: effect.verdict for effect in found.effects if effect.verdict != "unclear"}


@pytest.mark.parametrize(("seeds", "photos"), [(3, 5), (5, 100)])
def test_equal_arms_seldom_name_any_class(seeds, photos):
    random = np.random.default_rng(0)
    assert np.mean([bool(verdicts(*accuracies(random, (seeds, 8), photos, 0.8), photos)) for _ in range(400)]) < 0.06


def test_a_harmed_class_is_named_and_seldom_its_unharmed_twin():
    random = np.random.default_rng(0)
    found = [verdicts(*accuracies(random, (5, 4), 100, 0.8, np.array([-0.3, 0, 0, 0])), 100) for _ in range(200)]
    assert np.mean([each.get("0") == "harmed" for each in found]) > 0.95
    assert np.mean([each.get("1") == "harmed" for each in found]) < 0.05


def test_the_twin_of_a_mildly_harmed_class_is_named_a_little_more_often():
    random = np.random.default_rng(0)
    found = [verdicts(*accuracies(random, (5, 4), 100, 0.8, np.array([-0.1, 0, 0, 0])), 100) for _ in range(200)]
    assert np.mean([each.get("1") == "harmed" for each in found]) < 0.08


def test_twins_that_take_turns_to_lose_are_both_harmed():
    before, after = np.ones((5, 4)), np.ones((5, 4))
    after[:, :2] = [(0.0, 1.0), (0.9, 0.1), (0.2, 0.9), (1.0, 0.1), (0.5, 0.5)]
    assert stats.ttest_rel(after[:, 0], before[:, 0]).pvalue > 0.05
    assert verdicts(before, after, 100) == {"0": "harmed", "1": "harmed"}
