"""The whole loader beside a trainer that keeps the GPU busy and never waits for it."""

from itertools import chain, islice, repeat

import pytest
import torch

from dali_foraug import ForAugLoader, Recipe
from dali_foraug._doctor.trial import compare, mixed_pack
from dali_foraug.errors import UsageError
from dali_foraug.loader.streams import MOST_STEPS_QUEUED, loaders_stream
from tests import pretended_gpus

both_decoders = pytest.mark.parametrize(
    "decoder", [pytest.param("builtin", marks=pytest.mark.gpu), pytest.param("dali", marks=pytest.mark.gpu_dali)]
)
# No colour steps, in which solarising would turn a difference of one level into a large one.
PLAIN = Recipe(original_prob=0.25, three_augment=False, color_jitter=0)
LONG_STEP = 10**8  # clock cycles: about 50 ms
# Pretended GPUs are slow, and count as busy however little they are given.
BATCH, MATRIX_SIDE = (6, 8) if pretended_gpus.ARE_IN_USE else (64, 8192)
BATCH_BYTES = BATCH * 3 * 224 * 224 * 4
SCRATCH_BYTES = BATCH * 2 * 10**6 + (40 << 20)  # with two of the blocks in which torch reserves memory


@pytest.fixture(scope="module")
def pack():
    with mixed_pack() as path:
        yield path


def loader_of(pack, decoder, device="cuda", **options):
    return ForAugLoader(pack, batch_size=BATCH, recipe=PLAIN, device=device, decoder=decoder, **options)


def batches_of(loader, count):
    return islice(chain.from_iterable(repeat(loader)), count)


@both_decoders
def test_the_pixels_are_right_while_the_gpu_is_busy(pack, decoder):
    options = {"dtype": torch.uint8, "outputs": ("images", "masks", "labels")}
    with loader_of(pack, "builtin", "cpu", **options) as loader:
        wanted = list(batches_of(loader, 16))
    matrix, copies = torch.randn(MATRIX_SIDE, MATRIX_SIDE, device="cuda"), []
    torch.cuda.synchronize()
    with loader_of(pack, decoder, **options) as loader, torch.cuda.stream(torch.cuda.Stream()):
        for step, batch in enumerate(batches_of(loader, len(wanted))):
            # A copy at once shows a batch that came too early, and a late one shows memory that was used again.
            for _ in range(step % 2 * 4):
                matrix @ matrix
            copies.append([tensor.clone() for tensor in batch])
            batch[0].zero_()
    torch.cuda.synchronize()
    for copy, reference in zip(copies, wanted, strict=True):
        verdict = compare([tensor.cpu() for tensor in copy], list(reference), by_nvjpeg=decoder == "dali")
        assert verdict.level != "problem", verdict.message


@both_decoders
def test_memory_stays_bounded_under_a_trainer_that_never_waits(pack, decoder):
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    before, step_ends = torch.cuda.memory_reserved(), []
    with loader_of(pack, decoder, prefetch=2) as loader:
        for _ in batches_of(loader, 40):
            assert all(end.query() for end in step_ends[:-MOST_STEPS_QUEUED])
            torch.cuda._sleep(LONG_STEP)
            step_ends.append(torch.cuda.current_stream().record_event())
        # Besides the queue: two prefetched, two in DALI, the loop's own two, and one for torch's rounding.
        assert torch.cuda.memory_reserved() - before <= (MOST_STEPS_QUEUED + 8) * BATCH_BYTES + SCRATCH_BYTES
    stats = loader.stats()
    assert stats["batches_made"] >= stats["batches"] == 40 and min(stats.values()) > 0
    with pytest.raises(UsageError, match="closed"):
        next(iter(loader))


@pytest.mark.gpu
@pytest.mark.hardware("timing")
def test_a_wait_on_the_gpu_shows_in_the_stats(pack):
    """The host does not wait here: it hands out batches that the stream has yet to make."""
    with loader_of(pack, "builtin") as loader:
        batches = batches_of(loader, 20)
        next(batches), torch.cuda.synchronize(), next(batches), torch.cuda.synchronize()
        before = loader.stats()["waiting_seconds"]
        with torch.cuda.stream(loaders_stream(loader.device)):
            torch.cuda._sleep(10 * LONG_STEP)
        for _ in batches:
            torch.cuda.current_stream().synchronize()
    assert loader.stats()["waiting_seconds"] - before > 0.1


@both_decoders
def test_closed_loaders_leave_their_memory_to_the_next(pack, decoder):
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for _ in range(12):
        with loader_of(pack, decoder, prefetch=2) as loader:
            for _ in batches_of(loader, 4):
                torch.cuda.synchronize()
    assert torch.cuda.memory_reserved() - before <= 10 * BATCH_BYTES + SCRATCH_BYTES
