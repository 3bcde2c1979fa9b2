"""The intervals and tests under a simulated truth. Run as a module, it prints the manual's figures."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from dali_foraug.analysis.bias import intervals
from dali_foraug.analysis.bias.report import _gap
from dali_foraug.analysis.effects.runs import Runs
from dali_foraug.analysis.effects.significance import _compare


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
ACCURACIES = {  # of one run; `side` is 0 without the augmentation and 1 with it
    "normal": lambda generator, shape, side: generator.normal(0.7, 0.02, shape),
    "50 images": lambda generator, shape, side: generator.binomial(50, 0.8, shape) / 50,
    "5 images, often constant": lambda generator, shape, side: generator.binomial(5, 0.9, shape) / 5,
    "thrice the spread": lambda generator, shape, side: generator.normal(0.7, 0.03 - 0.02 * side, shape),
}


def coverage(case, images, repeats):
    sample, interval, truth = INTERVALS[case]
    generator = np.random.default_rng(0)
    found = [interval(*sample(generator, images)) for _ in range(repeats)]
    return np.mean([each.low <= truth <= each.high for each in found if each.value is not None])


def false_alarms(kind, runs, classes, repeats):
    """How often any class is called harmed when none is."""
    generator, alarms = np.random.default_rng(0), 0
    for _ in range(repeats):
        tables = [ACCURACIES[kind](generator, (classes, count), side).tolist() for side, count in enumerate(runs)]
        files = [Runs(Path(), {str(name): row for name, row in enumerate(table)}, len(table[0])) for table in tables]
        alarms += bool(_compare(*files, 0.05).named("harmed"))
    return alarms / repeats


@pytest.mark.parametrize("case", INTERVALS)
def test_an_interval_holds_the_truth(case):
    assert coverage(case, images=20, repeats=100) >= 0.93


@pytest.mark.parametrize(
    ("kind", "runs"), [("normal", (2, 10)), ("50 images", (5, 5)), ("5 images, often constant", (10, 3))]
)
def test_equal_settings_seldom_harm_a_class(kind, runs):
    assert false_alarms(kind, runs, classes=20, repeats=150) <= 0.07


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


if __name__ == "__main__":
    for case in INTERVALS:
        print(case, *(f"{images}: {coverage(case, images, 1000):.1%}" for images in (10, 30, 120)), sep="  ")
    for kind in ACCURACIES:
        pairs = (3, 3), (5, 5), (2, 10), (5, 10)
        print(kind, *(f"{runs}: {false_alarms(kind, runs, 100, 1000):.1%}" for runs in pairs), sep="  ")
