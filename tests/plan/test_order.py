import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import stats

from dali_foraug._engine.plan.order import Cursor, Sharding, shuffled
from dali_foraug.errors import UsageError


def order(count, epoch, seed=0):
    return shuffled(np.arange(count), count, seed, np.full(count, epoch))


@given(st.integers(1, 3000), st.integers(0, 10**6), st.integers(-(2**70), 2**70))
def test_an_epoch_is_a_permutation(count, epoch, seed):
    assert sorted(order(count, epoch, seed)) == list(range(count))


@pytest.mark.parametrize("count", [2, 7, 16, 30])
def test_any_image_is_as_likely_at_any_place_and_after_any_other(count):
    epochs = 4000
    orders = shuffled(np.tile(np.arange(count), epochs), count, 0, np.arange(epochs).repeat(count)).reshape(epochs, -1)
    for place in (0, count // 2, count - 1):
        assert stats.chisquare(np.bincount(orders[:, place], minlength=count)).pvalue > 1e-3
    if count > 2:
        assert stats.chisquare(np.bincount((orders[:, 1] - orders[:, 0]) % count)[1:]).pvalue > 1e-3


def test_the_shuffle_is_global_and_new_for_each_epoch_and_seed():
    count = 200_000
    first = order(count, 0)
    for other in (np.arange(count), order(count, 1), order(count, 0, seed=1), np.roll(first, 1)):
        assert abs(stats.pearsonr(first, other).statistic) < 0.01
    assert stats.kstest(first[:1000] / count, "uniform").pvalue > 1e-3


def rest_of_epoch(sharding, position):
    cursor, batches = Cursor(0, position), []
    for _ in range(sharding.steps_from(position)):
        assert cursor.epoch == 0
        batches.append(sharding.positions(cursor.position))
        cursor = sharding.after(cursor)
    assert not batches or cursor == (1, 0)
    return batches


@settings(max_examples=600)
@given(st.integers(1, 200), st.integers(1, 12), st.integers(1, 9), st.booleans(), st.integers(0, 199))
@example(25, 3, 4, False, 0)  # the last step would leave three ranks empty
def test_ranks_share_the_rest_of_an_epoch(images, batch_size, world_size, drop_last, start):
    start %= images
    step = batch_size * world_size

    def is_possible(count):
        return count >= -(-count // step) * world_size

    possible = images >= step if drop_last else is_possible(images) and is_possible(images - start)
    try:
        shardings = [Sharding(images, batch_size, rank, world_size, drop_last, True) for rank in range(world_size)]
        assert shardings[0].steps_per_epoch
        ranks = [rest_of_epoch(sharding, start) for sharding in shardings]
    except UsageError:
        assert not possible
        return
    assert possible
    left = images - start
    assert {len(batches) for batches in ranks} == {left // step if drop_last else -(-left // step)}
    assert all((batch_size if drop_last else 1) <= len(batch) <= batch_size for batches in ranks for batch in batches)
    served = [int(at) for one_step in zip(*ranks, strict=True) for at in np.sort(np.concatenate(one_step))]
    assert served == list(range(start, images - left % step if drop_last else images))
    for sharding in shardings:
        assert sharding.samples_per_epoch() == sum(map(len, rest_of_epoch(sharding, 0)))
