"""The position, under the habits that trainers have: looking at a batch, stopping early, saving and resizing."""

import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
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


@pytest.fixture
def ids_loader(small, seekable_pack):
    return lambda **options: small(seekable_pack, decoder="builtin", outputs=("image_ids",), **options)


def ids(batches):
    return [i for (batch,) in batches for i in batch.tolist()]


def place(loader):
    state = loader.state_dict()
    return state["epoch"], state["position"]


@pytest.mark.filterwarnings("ignore:ForAugLoader is serving the same", "ignore:This state leaves out")
def test_any_mix_of_habits_agrees_with_a_plain_model(seekable_pack):
    def build(batch_size, rank=0, world_size=1):
        options = {"recipe": Recipe(image_size=8), "epochs": 9, "outputs": ["image_ids"], "num_threads": 1}
        sharding = {"batch_size": batch_size, "rank": rank, "world_size": world_size}
        return ForAugLoader(seekable_pack, device="cpu", decoder="builtin", **sharding, **options)

    @cache
    def order(epoch):
        with build(IMAGES) as loader:
            loader.set_epoch(epoch)
            return ids(loader)

    class Trainer(RuleBasedStateMachine):
        """The model is an epoch, the position that a checkpoint saves, and the one at which a new loop starts.

        Going back to an epoch that was left unfinished has a test of its own.
        """

        def __init__(self):
            super().__init__()
            self.loader, self.loop, self.checkpoints = build(2), None, [(build(2).state_dict(), 0, 0)]
            self.load(0, None)

        def teardown(self):
            self.loader.close()

        def move_to(self, epoch, position):
            self.epoch, self.position, self.start, self.loop = epoch, position, position, None

        @property
        def step(self):
            return self.loader.batch_size * self.loader.world_size

        @property
        def is_past_its_first_step(self):
            return self.loop and self.steps_taken > 1

        def batch_at(self, position):
            return order(self.epoch)[position : position + self.step][self.loader.rank :: self.loader.world_size]

        @rule(steps=st.integers(1, 3))
        def train(self, steps):
            for _ in range(steps):
                if self.loop is None:
                    self.loop, self.before_loop, self.position = iter(self.loader), self.position, self.start
                    self.steps_taken = 0
                if self.position + self.step <= IMAGES:
                    assert ids([next(self.loop)]) == self.batch_at(self.position)
                    self.position, self.steps_taken = self.position + self.step, self.steps_taken + 1
                    assert length_hint(self.loop) == (IMAGES - self.position) // self.step
                if self.position + self.step > IMAGES:
                    assert next(self.loop, None) is None
                    self.unfinished = set() if self.steps_taken else {self.epoch}
                    self.move_to(self.epoch + 1, 0)

        @precondition(lambda self: self.start + self.step <= IMAGES)
        @rule()
        def peek(self):
            assert ids([self.loader.peek()]) == self.batch_at(self.position if self.loop else self.start)

        @precondition(lambda self: self.start + self.step <= IMAGES)
        @rule()
        def look(self):
            assert ids([next(iter(self.loader))]) == self.batch_at(self.start)

        @precondition(lambda self: self.is_past_its_first_step)
        @rule(count=st.integers(1, 4), keep=st.booleans())
        def look_inside_the_loop(self, count, keep):
            """At fewer batches than would end the epoch."""
            starts = range(self.start, IMAGES - 2 * self.step + 1, self.step)[: 1 if keep else count]
            looking = iter(self.loader)
            assert ids(islice(looking, len(starts))) == [i for at in starts for i in self.batch_at(at)]
            self.kept = looking if keep else None

        @precondition(lambda self: self.is_past_its_first_step)
        @rule(other=st.integers(0, 3))
        def look_at_another_epoch(self, other):
            self.loader.set_epoch(self.epoch + 1 + other)
            next(iter(self.loader))
            self.loader.set_epoch(self.epoch)

        @precondition(lambda self: self.is_past_its_first_step)
        @rule()
        def save_look_and_load(self):
            state = self.loader.state_dict()
            next(iter(self.loader))
            self.loader.load_state_dict(state)
            self.start = self.position

        @rule()
        def start_an_iterator_and_drop_it(self):
            iter(self.loader)

        @precondition(lambda self: self.loop)
        @rule()
        def break_the_loop(self):
            if self.steps_taken == 1:  # which is no different from a look
                self.position = self.before_loop
            self.loop = None

        @precondition(lambda self: self.loop is None)
        @rule(ahead=st.integers(-1, 2))
        def set_epoch(self, ahead):
            if (epoch := max(self.epoch + ahead, 0)) in self.unfinished - {self.epoch}:
                return
            self.loader.set_epoch(epoch)
            if epoch != self.epoch:
                self.unfinished |= {self.epoch} if self.position else set()
                self.move_to(epoch, 0)

        @rule()
        def save(self):
            self.checkpoints.append((json.loads(json.dumps(self.loader.state_dict())), self.epoch, self.position))

        @rule(
            which=st.integers(0, 9),
            new_size=st.none() | st.sampled_from([(1, 0, 1), (2, 0, 1), (5, 0, 1), (1, 2, 3), (2, 1, 2), (3, 0, 2)]),
        )
        def load(self, which, new_size):
            if new_size:
                self.loader.close()
                self.loader = build(*new_size)
            state, epoch, position = self.checkpoints[-1 - which % len(self.checkpoints)]
            self.loader.load_state_dict(state)
            self.unfinished = set()
            self.move_to(epoch, position)

        @invariant()
        def a_checkpoint_is_right(self):
            assert (place(self.loader), self.loader.epoch) == ((self.epoch, self.position), self.epoch)

    run_state_machine_as_test(Trainer, settings=settings(max_examples=20, stateful_step_count=40))


@pytest.mark.parametrize("closes", [False, True])
def test_a_longer_look_just_before_a_break_skips_nothing(ids_loader, closes):
    loader = ids_loader(batch_size=2)
    for step, _ in enumerate(loader, 1):
        if step == 2:
            looking = iter(loader)
            assert len(ids(islice(looking, 3))) == 6
            if closes:
                looking.close()
            else:
                del looking
            break
    assert place(loader) == (0, 4)


@pytest.mark.filterwarnings("ignore:ForAugLoader is serving the same")
def test_a_loop_counts_after_any_number_of_looks(ids_loader):
    loader = ids_loader(batch_size=2)
    loader.load_state_dict(loader.state_dict())
    for _ in range(8):
        next(iter(loader))
    next(loop := iter(loader))
    next(iter(loader))
    assert place(loader) == (0, 2)
    loop.close()


@pytest.mark.filterwarnings("error::UserWarning")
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


def test_jobs_of_one_batch_advance_if_they_save_inside_the_loop_and_warn_if_not(ids_loader):
    state = ids_loader().state_dict()
    for job in range(1, 5):
        loader = ids_loader()
        loader.load_state_dict(state)
        for _ in loader:
            before, state = state, loader.state_dict()
            break
        assert (state["epoch"], state["position"]) == divmod(4 * job, IMAGES)
        with pytest.warns(UserWarning, match="leaves out a batch.*save inside the loop") as caught:
            assert loader.state_dict() == loader.state_dict() == before
        assert [each.filename for each in caught] == [__file__]


def test_counting_steps_from_a_restored_last_batch_needs_set_epoch_and_warns_without(ids_loader):
    """Without set_epoch, the loader sees just what it would of `next(iter(loader))` before a loop."""
    careful, forgetful = ids_loader(batch_size=2), ids_loader(batch_size=2)
    careful.seek(5), forgetful.seek(5)
    served = []
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        for epoch, steps in enumerate([1, 6, 6]):
            careful.set_epoch(epoch)
            served.append(ids(islice(careful, steps)))
        assert [len(each) for each in served] == [2, 12, 12] and ids(islice(forgetful, 1)) == served[0]
    with pytest.warns(UserWarning, match="same batches of epoch 0.*set_epoch"):
        assert ids(islice(forgetful, 6)) == served[0]
    assert ids(islice(forgetful, 6)) == served[1]


def test_an_iterator_kept_from_a_look_does_not_hold_the_position_back(ids_loader):
    loader = ids_loader(batch_size=2)
    loader.load_state_dict({**loader.state_dict(), "position": 2})
    kept = iter(loader)
    next(kept)
    loader.set_epoch(0)
    assert (place(loader), len(ids(islice(loader, 3))), place(loader)) == ((0, 2), 6, (0, 8))
    loader.load_state_dict({**loader.state_dict(), "position": 10})
    next(kept := iter(loader))
    loader.set_epoch(0)
    assert (len(ids(loader)), place(loader)) == (2, (1, 0))


@pytest.mark.parametrize(("position", "batches"), [(10, 1), (4, 2)])
def test_a_look_that_uses_up_a_restored_epoch_does_not_replay_it(ids_loader, position, batches):
    loader = ids_loader()
    loader.load_state_dict({**loader.state_dict(), "epoch": 3, "position": position})
    looked_at = ids(islice(loader, batches))
    loader.set_epoch(3)
    assert (place(loader), ids(loader)) == ((3, position), looked_at)
    loader.set_epoch(3)
    assert len(ids(loader)) == IMAGES


def test_a_look_at_another_epoch_in_the_first_step_leaves_the_loop_counting(ids_loader):
    loader = ids_loader()
    next(loop := iter(loader))
    loader.set_epoch(5), loader.peek(), loader.set_epoch(0)
    assert [place(loader) for _ in loop] == [(0, 8), (1, 0)]


def test_a_restored_position_lasts_until_a_loop_has_served_it(ids_loader):
    loader = ids_loader()
    loader.load_state_dict({**loader.state_dict(), "epoch": 3, "position": 4})
    loader.set_epoch(7), next(iter(loader)), loader.set_epoch(3)
    assert place(loader) == (3, 4)
    loader.load_state_dict(loader.state_dict())
    assert len(ids(loader)) == IMAGES - 4
    loader.set_epoch(3)
    assert (place(loader), len(ids(loader))) == ((3, 0), IMAGES)


def test_set_epoch_forgets_a_warm_up(ids_loader):
    loader = ids_loader(batch_size=2)
    next(iter(loader))
    loader.set_epoch(0)
    assert place(loader) == (0, 0)
    ids(islice(_held := iter(loader), 4))
    loader.set_epoch(0)
    assert [place(loader) for _ in loader] == [(0, 2), (0, 4), (0, 6), (0, 8), (0, 10), (1, 0)]


def test_loading_the_state_just_saved_at_a_last_batch_skips_no_epoch(ids_loader):
    loader = ids_loader()
    loader.seek(2)
    for _ in loader:
        loader.load_state_dict(loader.state_dict())
    assert place(loader) == (1, 0)


def test_a_whole_pass_inside_the_training_loop_warns(ids_loader):
    loader = ids_loader(batch_size=2)
    ids(islice(outer := iter(loader), 2)), ids(loader)
    with pytest.warns(UserWarning, match=r"finished epoch 0.*second loader"):
        next(outer)


def test_a_trainer_that_counts_its_steps_ends_a_restored_epoch_of_one_batch(ids_loader):
    loader = ids_loader()
    loader.load_state_dict({**loader.state_dict(), "position": 8})
    next(held := iter(loader))
    assert (place(loader), len(ids(loader)), place(loader), next(held, None)) == ((1, 0), IMAGES, (2, 0), None)


def test_a_whole_validation_pass_inside_another_leaves_its_position(ids_loader):
    loader = ids_loader(training=False, batch_size=2)
    outer = iter(loader)
    assert (ids(islice(outer, 2)), ids(loader)) == ([0, 1, 2, 3], list(range(IMAGES)))
    assert (ids(islice(outer, 1)), place(loader)) == ([4, 5], (0, 6))
    assert (ids(outer), place(loader)) == (list(range(6, IMAGES)), (0, 0))


def test_a_held_iterator_that_is_behind_does_not_rewind_the_loop(ids_loader):
    loader, places = ids_loader(batch_size=1), []
    loader.set_epoch(0)
    held = iter(loader)
    for step, _ in enumerate(islice(loader, 9)):
        ids(islice(held, {4: 2, 7: 1}.get(step, 0)))
        places.append(place(loader)[1])
    assert (places, place(loader)) == (list(range(1, 10)), (0, 9))


@pytest.mark.parametrize("steps", [1, 2])
def test_short_epochs_without_set_epoch_warn_once(ids_loader, steps):
    forgetful, careful = ids_loader(), ids_loader()
    with pytest.warns(UserWarning, match=r"same batches of epoch 0.*set_epoch") as caught:
        assert len({tuple(ids(islice(forgetful, steps))) for _ in range(10)}) == 1
        for epoch in range(10):
            careful.set_epoch(epoch)
            ids(islice(careful, steps))
    assert [each.filename for each in caught] == [__file__]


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
