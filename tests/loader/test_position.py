"""The position, under the habits that trainers have: looking at a batch, stopping early, saving and resizing."""

import gc
import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count, islice
from operator import length_hint
from threading import Barrier

import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError

IMAGES = 12

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def ids_loader(small, seekable_pack):
    return lambda **options: small(seekable_pack, decoder="builtin", outputs=("image_ids",), **options)


def ids(batches):
    return [i for *_, batch in batches for i in batch.tolist()]


def place(loader):
    state = loader.state_dict()
    return state["epoch"], state["position"]


def test_any_mix_of_habits_agrees_with_a_plain_model(seekable_pack):
    failures = []

    def transform(images):
        if failures:
            raise failures.pop()
        return images

    def build(batch_size, rank=0, world_size=1):
        options = {"recipe": Recipe(image_size=8), "epochs": 9, "outputs": ["images", "image_ids"], "num_threads": 1}
        sharding = {"batch_size": batch_size, "rank": rank, "world_size": world_size}
        return ForAugLoader(seekable_pack, device="cpu", decoder="builtin", transform=transform, **sharding, **options)

    @cache
    def order(epoch):
        with build(IMAGES) as loader:
            loader.set_epoch(epoch)
            return ids(loader)

    class Trainer(RuleBasedStateMachine):
        """The model is four places, each an epoch and a position: the state's, the running loop's, the start of the
        next loop, and the restored one."""

        def __init__(self):
            super().__init__()
            self.loader, self.checkpoints = build(2), []
            self.place = self.start = 0, 0
            self.loop = self.restored = None

        def teardown(self):
            self.loader.close()

        @property
        def step(self):
            return self.loader.batch_size * self.loader.world_size

        def batches_from(self, place):
            return (IMAGES - place[1]) // self.step

        def batch_at(self, place):
            epoch, position = place
            return order(epoch)[position : position + self.step][self.loader.rank :: self.loader.world_size]

        def begin(self):
            older, self.loop, self.at = self.loop, iter(self.loader), self.start
            self.place, self.start = self.at, (self.at[0] + 1, 0)
            if self.restored and self.restored[0] != self.at[0]:
                self.restored = None
            return older

        def take(self):
            assert length_hint(self.loop) == self.batches_from(self.at)
            if self.batches_from(self.at):
                assert ids([next(self.loop)]) == self.batch_at(self.at)
                self.place = self.at = self.at[0], self.at[1] + self.step
            if not self.batches_from(self.at):
                assert next(self.loop, None) is None
                self.place, self.loop = self.start, None

        @rule(steps=st.integers(1, 3))
        def train(self, steps):
            for _ in range(steps):
                if self.loop is None:
                    self.begin()
                self.take()

        @rule()
        def begin_another_loop(self):
            older = self.begin()
            self.take()
            if older:
                with pytest.raises(UsageError, match=r"newer pass.*peek\(\)"):
                    next(older)

        @rule()
        def break_the_loop(self):
            self.loop = None

        @rule()
        def start_an_iterator_and_drop_it(self):
            assert length_hint(iter(self.loader)) == self.batches_from(self.start)

        @precondition(lambda self: self.loop)
        @rule()
        def fail_and_try_again(self):
            failures.append(OSError())
            with pytest.raises(OSError):
                next(self.loop)
            self.take()

        @rule()
        def peek(self):
            place = self.at if self.loop and self.place == self.at else self.start
            wanted = self.batch_at(place if self.batches_from(place) else (place[0] + 1, 0))
            assert ids([self.loader.peek()]) == wanted

        @rule(ahead=st.integers(-1, 2))
        def set_epoch(self, ahead):
            self.loader.set_epoch(epoch := max(self.place[0] + ahead, 0))
            if self.restored and self.restored[0] != epoch:
                self.restored = None
            self.place = self.start = self.restored or (epoch, 0)

        @rule()
        def save(self):
            self.checkpoints.append((json.loads(json.dumps(self.loader.state_dict())), self.place))

        @precondition(lambda self: self.checkpoints)
        @rule(
            which=st.integers(0, 9),
            new_size=st.none() | st.sampled_from([(1, 0, 1), (2, 0, 1), (5, 0, 1), (1, 2, 3), (2, 1, 2), (3, 0, 2)]),
        )
        def load(self, which, new_size):
            if new_size:
                self.loader.close()
                self.loader, self.loop = build(*new_size), None
            state, self.place = self.checkpoints[-1 - which % len(self.checkpoints)]
            self.loader.load_state_dict(state)
            self.start = self.restored = self.place

        @invariant()
        def a_checkpoint_is_right(self):
            assert (place(self.loader), self.loader.epoch) == (self.place, self.place[0])

    run_state_machine_as_test(Trainer, settings=settings(max_examples=20, stateful_step_count=40))


@pytest.mark.parametrize(
    "habit",
    [
        lambda loader: islice(loader, 3),
        lambda loader: (batch for _, batch in zip(range(2), loader, strict=False)),
        lambda loader: [next(iter(loader))],
    ],
    ids=["islice", "zip", "next"],
)
def test_short_loops_get_a_new_epoch_each_with_or_without_set_epoch(ids_loader, habit):
    without, calling, whole = (ids_loader(batch_size=2) for _ in range(3))
    for epoch in range(4):
        calling.set_epoch(epoch)
        served = ids(habit(without))
        assert served and served == ids(habit(calling)) == ids(whole)[: len(served)]


def test_a_peek_in_every_step_shows_the_next_batch_and_costs_nothing(small, seekable_pack, decoder):
    options = {"decoder": decoder, "recipe": Recipe(image_size=16, mixup=1), "dtype": torch.float32}
    plain, watched = (small(seekable_pack, outputs={"x": "images", "y": "labels"}, **options) for _ in range(2))
    peeked, served, places = [watched.peek()], [], []
    for _ in range(3):
        for batch in watched:
            watched.peek()["x"].zero_()
            served.append(batch), peeked.append(watched.peek()), places.append(place(watched))
    wanted = [batch for _ in range(3) for batch in plain]
    torch.testing.assert_close([served, peeked[:-1]], [wanted, wanted], rtol=0, atol=0)
    assert places == [divmod(4 * step, IMAGES) for step in range(1, 10)]
    watched.close()
    assert watched.stats()["batches"] == 9 and watched.stats()["batches_made"] <= 10 + 2  # and those prefetched
    with pytest.raises(UsageError, match="closed"):
        watched.peek()


def test_a_peek_passes_a_rest_that_is_too_short_for_a_step(ids_loader):
    loader = ids_loader()
    loader.load_state_dict({**loader.state_dict(), "position": 10})
    peeked = ids([loader.peek()])
    assert (place(loader), ids(loader), ids(loader)[:4]) == ((0, 10), [], peeked)


@pytest.mark.parametrize(("batch", "rest"), [(0, [0, 3, 6, 9]), (1, [3, 6, 9]), (3, [9])])
def test_seeking_counts_from_the_start_of_the_epoch(ids_loader, batch, rest):
    loader = ids_loader(training=False, batch_size=1, rank=0, world_size=3)
    loader.seek(2)
    loader.seek(batch)
    assert ids(loader) == rest
    with pytest.raises(UsageError, match="batch=4"):
        loader.seek(4)


def test_threads_that_share_an_iterator_get_each_batch_once(ids_loader, request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-6)  # makes a rare race common
    loader, barrier = ids_loader(batch_size=1, epoch_size=4), Barrier(4)

    def drain(batches):
        barrier.wait()
        return ids(batches)

    with ThreadPoolExecutor(4) as threads:
        for _ in range(300):
            served = [i for each in threads.map(drain, [iter(loader)] * 4) for i in each]
            assert len(served) == len(set(served)) == 4


def test_jobs_of_one_batch_each_go_on_by_one(ids_loader):
    state = ids_loader().state_dict()
    for job in range(1, 5):
        loader = ids_loader()
        loader.load_state_dict(state)
        next(iter(loader))
        state = loader.state_dict()
        assert (state["epoch"], state["position"]) == divmod(4 * job, IMAGES)


def test_counting_steps_from_a_restored_last_batch_repeats_none_and_loses_no_epoch(ids_loader):
    unbroken, resumed = ids_loader(batch_size=2), ids_loader(batch_size=2)
    ids(islice(batches := iter(unbroken), 5))
    resumed.load_state_dict(unbroken.state_dict())
    served = [ids(islice(resumed, steps)) for steps in (1, 6, 6)]
    assert served == [ids(batches), ids(unbroken), ids(unbroken)] and list(map(len, served)) == [2, 12, 12]


@pytest.mark.parametrize("position", [0, 4, 8, 10])
def test_a_look_before_loops_with_set_epoch_changes_nothing(ids_loader, position):
    def served(loader, looks):
        loader.load_state_dict({**loader.state_dict(), "epoch": 3, "position": position})
        if looks:
            next(iter(loader), None)
        return [(loader.set_epoch(epoch), place(loader), ids(loader)) for epoch in (3, 4, 3)]

    plain = served(ids_loader(), looks=False)
    assert [start for _, start, _ in plain] == [(3, position), (4, 0), (3, 0)]
    assert served(ids_loader(), looks=True) == plain


def test_a_look_in_the_last_step_lets_the_loop_end(ids_loader):
    loader = ids_loader()
    ids(islice(loop := iter(loader), 3))
    next(iter(loader))
    assert (next(loop, None), place(loader)) == (None, (1, 4))


@pytest.mark.parametrize("failing_step", [0, 1])
@pytest.mark.parametrize(("training", "sets_epoch"), [(True, False), (True, True), (False, False)])
def test_after_an_error_training_goes_on_and_validation_starts_over(small, failing_step, training, sets_epoch):
    steps = count()

    def transform(images):
        if next(steps) == failing_step:
            raise OSError
        return images

    loader, plain = small(training=training, transform=transform), small(training=training)
    with pytest.raises(OSError):
        list(loader)
    assert place(loader) == (0, 4 * failing_step)
    if sets_epoch:
        loader.set_epoch(0)
    assert [ids(loader), ids(loader)] == [ids(plain)[4 * failing_step * training :], ids(plain)]


def test_validation_passes_are_whole_and_do_not_disturb_each_other(ids_loader):
    loader, whole = ids_loader(training=False, batch_size=2), list(range(IMAGES))
    outer = iter(loader)
    assert (ids(islice(outer, 2)), ids(loader)) == (whole[:4], whole)
    assert (ids(islice(outer, 1)), place(loader)) == ([4, 5], (0, 6))
    assert (ids(outer), place(loader)) == (whole[6:], (0, 0))


def test_a_restored_position_shortens_only_one_validation_pass(ids_loader):
    loader = ids_loader(training=False)
    loader.seek(2)
    assert [(loader.set_epoch(0), len(ids(loader)))[1] for _ in range(2)] == [4, IMAGES]


@pytest.mark.slow
def test_a_loop_inside_a_compiled_function_is_quiet(ids_loader, monkeypatch):
    loader, ignored = ids_loader(), []
    monkeypatch.setattr(sys, "unraisablehook", ignored.append)

    @torch.compile(backend="eager")
    def epoch():
        total = 0
        for (batch,) in loader:
            total = total + batch.sum()
        return total

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch names each call that it cannot trace
        assert [int(epoch()), int(epoch())] == [sum(range(IMAGES))] * 2
    gc.collect()
    assert (loader.epoch, ignored) == (2, [])


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (2, 3), (3, 2)])
@pytest.mark.parametrize("steps", [1, 2, 5])
def test_other_repeats_go_on_with_the_next_image(ids_loader, before, after, steps):
    order = ids(ids_loader())
    first, resumed = (
        ids_loader(batch_size=size, recipe=Recipe(image_size=8, repeats=n)) for size, n in [(2, before), (1, after)]
    )
    seen = set(ids(islice(first, steps)))
    resumed.load_state_dict(first.state_dict(), strict=False)
    again = ids_loader(batch_size=1, recipe=resumed.recipe)
    again.load_state_dict(resumed.state_dict())
    again.set_epoch(0)
    assert ids(again) == [i for i in order[: IMAGES // after] if i not in seen for _ in range(after)]
