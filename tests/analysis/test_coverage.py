"""The intervals and tests under a simulated truth. Run as a module, it prints the manual's figures."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from dali_foraug.analysis.bias import intervals
from dali_foraug.analysis.effects.significance import cautious_p_values


def _gap(same_class, elsewhere):
    return intervals.mean(same_class - elsewhere, least=-1)


def hits(*accuracies, shared=0.6, draws=1):
    """`shared` of the variance is an image's own difficulty, the same under every condition and draw."""

    def sample(generator, images):
        noise = generator.normal(size=(len(accuracies), images, draws))
        hardness = shared**0.5 * generator.normal(size=(images, 1)) + (1 - shared) ** 0.5 * noise
        return (hardness < stats.norm.ppf(accuracies)[:, None, None]).mean(2)

    return sample


def focuses(sigma):
    return lambda generator, images: generator.lognormal(-(sigma**2) / 2, sigma, (1, images))


def centre_bias(*cells):
    return intervals.centre_bias(cells)


INTERVALS = {  # the scores, the interval and the truth
    "accuracy of 80%": (hits(0.8), intervals.mean, 0.8),
    "accuracy of 98%": (hits(0.98), intervals.mean, 0.98),
    "accuracy of 2%": (hits(0.02), intervals.mean, 0.02),
    "accuracy of 80%, five draws": (hits(0.8, draws=5), intervals.mean, 0.8),
    "gap, 80% and 65%": (hits(0.8, 0.65), _gap, 0.15),
    "gap, 98% and 96%": (hits(0.98, 0.96), _gap, 0.02),
    "gap, five draws": (hits(0.8, 0.65, draws=5), _gap, 0.15),
    "size, 65% over 80%": (hits(0.65, 0.8), intervals.ratio, 0.65 / 0.8),
    "size, 96% over 98%": (hits(0.96, 0.98), intervals.ratio, 0.96 / 0.98),
    "focus, skewed": (focuses(0.6), intervals.unbounded_mean, 1),
    "focus, very skewed": (focuses(1), intervals.unbounded_mean, 1),
    "centre, a coin": (hits(*[0.5] * 9, shared=0), centre_bias, 0),
    "centre, all cells at 80%": (hits(*[0.8] * 9), centre_bias, 0),
    "centre, a worst side and corner": (hits(0.4, 0.5, *[0.8] * 7), centre_bias, 1 - 0.9 / 1.6),
}


def normal(spread, mean=0.7, images=10**6):
    return lambda generator, shape: np.round(generator.normal(mean, spread, shape) * images) / images


def counted(images, mean):
    return lambda generator, shape: generator.binomial(images, mean, shape) / images


NO_EFFECT = {  # the accuracies of the two sides
    **{f"{ratio} times the spread": (normal(0.005), normal(0.005 * ratio)) for ratio in (1, 3, 10)},
    "one side constant": (normal(0), normal(0.03)),
    "10 times the spread, in fiftieths": (normal(0.005, images=50), normal(0.05, images=50)),
    "3 times the spread, in tenths": (normal(0.03, images=10), normal(0.09, images=10)),
    "50 images": (counted(50, 0.8), counted(50, 0.8)),
    "10 images": (counted(10, 0.9), counted(10, 0.9)),
    "50 images, one side constant": (normal(0, 0.9), counted(50, 0.9)),
    "10 images, one side constant": (normal(0, 0.9), counted(10, 0.9)),
}


def coverage(case, images, repeats):
    sample, interval, truth = INTERVALS[case]
    generator = np.random.default_rng(0)
    found = [interval(*sample(generator, images)) for _ in range(repeats)]
    return np.mean([each.low <= truth <= each.high for each in found if each.value is not None])


def p_values(sides, runs, classes):
    generator = np.random.default_rng(0)
    return cautious_p_values(*(side(generator, (classes, count)) for side, count in zip(sides, runs, strict=True)))


def named(p, classes):
    """Deals the classes into studies, and marks the harmed and the helped as `class_effects` does by default."""
    return stats.false_discovery_control(p.reshape(2, -1, classes), axis=-1) <= 0.025


def false_alarms(p, classes):
    return named(p, classes).any((0, 2)).mean()


def power(runs, points, studies):
    """How often a loss is found that 5 of 100 classes have, where runs differ by 2 points."""
    losses = np.tile(np.arange(100) < 5, studies)[:, None] * points / 100
    return named(p_values((normal(0.02), normal(0.02, 0.7 - losses)), (runs, runs), len(losses)), 100)[0, :, :5].mean()


@pytest.mark.parametrize("case", INTERVALS)
def test_an_interval_holds_the_truth(case):
    assert coverage(case, images=20, repeats=100) >= 0.93


@pytest.mark.parametrize("kind", NO_EFFECT)
@pytest.mark.parametrize("runs", [(5, 5), (10, 2)])
def test_equal_settings_seldom_name_a_class(kind, runs):
    p = p_values(NO_EFFECT[kind], runs, 40_000)
    for classes in 2, 50:
        assert false_alarms(p, classes) <= 0.05 + 2 * (0.05 * classes / 40_000) ** 0.5


def test_a_clear_loss_is_found():
    assert power(runs=5, points=15, studies=100) > 0.9 and power(runs=10, points=7, studies=100) > 0.9


@pytest.mark.parametrize(("right", "images"), [(0, 10), (30, 30), (96, 120), (4900, 5000)])
def test_an_accuracy_has_clopper_and_pearsons_interval(right, images):
    found = intervals.mean((np.arange(images) < right).astype(float))
    low, high = stats.binomtest(right, images).proportion_ci()
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.05 * (high - low))


def test_many_images_give_scipys_paired_bootstrap():
    cells = hits(0.7, 0.7, 0.4, 0.5, 0.8, 0.75, 0.7, 0.7, 0.7)(np.random.default_rng(1), 1000)
    for found, data, statistic, slack in [
        (_gap(*cells[4:6]), cells[4:6], lambda a, b, axis: a.mean(axis) - b.mean(axis), 0.1),
        (intervals.ratio(*cells[3:5]), cells[3:5], lambda a, b, axis: a.mean(axis) / b.mean(axis), 0.1),
        # Not knowing which cells are the worst costs some width.
        (centre_bias(*cells), cells[2:5], lambda a, b, c, axis: 1 - (a + b).mean(axis) / 2 / c.mean(axis), 0.3),
    ]:
        bootstrap = stats.bootstrap(data, statistic, paired=True, n_resamples=2000, method="percentile", rng=0)
        low, high = bootstrap.confidence_interval
        assert found.value == pytest.approx(statistic(*data, axis=0))
        assert (found.low, found.high) == pytest.approx((low, high), abs=slack * (high - low))


@pytest.mark.parametrize(("images", "draws"), [(20, 8), (50, 4), (200, 1)])
def test_the_shortcuts_interval_covers_the_choice_of_backgrounds(images, draws):
    """The model goes by the background alone, and three in four backgrounds give their class, so the truth is 0.5."""
    random, labels, held = np.random.default_rng(0), np.arange(images) // (images // 2), []
    for _ in range(200):
        answers = labels ^ (random.random(images) > 0.75)
        grounds = [
            own * (images // 2) + random.integers(images // 2, size=(draws, images)) for own in (labels, 1 - labels)
        ]
        found = intervals.pasted(*(intervals.Trials(1.0 * (answers[own] == labels), own) for own in grounds))
        held.append(found.low <= 0.5 <= found.high)
    assert np.mean(held) >= 0.94


if __name__ == "__main__":
    for case in INTERVALS:
        print(case, *(f"{images}: {coverage(case, images, 1000):.1%}" for images in (10, 30, 120)), sep="  ")
    for kind, runs in product(NO_EFFECT, [(2, 2), (3, 3), (5, 5), (10, 10), (2, 10), (10, 2), (10, 5)]):
        p = p_values(NO_EFFECT[kind], runs, 500_000)
        print(kind, runs, *(f"{classes}: {false_alarms(p, classes):.1%}" for classes in (2, 10, 100, 1000)), sep="  ")
    for runs in 3, 5, 10:
        print(
            f"{runs} runs", *(f"{points} points: {power(runs, points, 1000):.0%}" for points in (5, 10, 15)), sep="  "
        )
