import gc
import math
import weakref
from itertools import islice

import numpy as np
import pytest
import torch
from nvidia.dali import fn
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from dali_foraug import ForAugLoader, Recipe
from dali_foraug import fn as foraug
from dali_foraug.errors import UsageError
from dali_foraug.fn.source import sources_of
from tests.fn.drawn import IMAGES
from tests.fn.graphs import pipeline_of, placed

RECIPE = Recipe(image_size=16)
NAMES = ["images", "ids"]


def recipe_for(options):
    return Recipe.evaluation(image_size=16) if options.get("split") == "val" else RECIPE


def pipeline(pack, checkpoint=None, device="cpu", executor=(), **options):
    def graph():
        settings = {"recipe": recipe_for(options), "epochs": 9, "decoder": "builtin", "device": device, **options}
        images, ids = foraug.reader(pack, outputs=["images", "image_ids"], **settings)
        if device == "cpu":  # pretended GPUs lack DALI's own kernels
            images = fn.flip(images, vertical=fn.random.coin_flip())
        return foraug.augment(images), ids

    return pipeline_of(graph, enable_checkpointing=True, checkpoint=checkpoint, **placed(device), **dict(executor))


def ids_of(batches):
    return [batch["ids"][:, 0].tolist() for (batch,) in batches]


def ids_from_loader(pack, epoch, **options):
    recipe = recipe_for(options)
    with ForAugLoader(pack, batch_size=8, recipe=recipe, epochs=9, outputs=["image_ids"], **options) as loader:
        loader.set_epoch(epoch)
        return [ids.tolist() for (ids,) in loader]


@pytest.mark.parametrize(
    ("split", "policy", "drop_last"),
    [
        ("train", None, True),
        ("val", None, False),
        *((split, policy, policy.name == "DROP") for split in IMAGES for policy in LastBatchPolicy),
    ],
)
def test_each_policy_serves_the_loaders_epochs_with_a_true_length(pack, split, policy, drop_last, device, recwarn):
    built = pipeline(pack, device=device, split=split, shard_id=1, num_shards=2)
    iterator = foraug.Iterator(built, NAMES, reader_name="Reader", last_batch_policy=policy, auto_reset=True)
    assert isinstance(iterator, DALIGenericIterator) and not recwarn
    for epoch in range(3):
        wanted = ids_from_loader(pack, epoch, split=split, rank=1, world_size=2, drop_last=drop_last)
        if policy == LastBatchPolicy.FILL:
            wanted = [ids + ids[-1:] * (8 - len(ids)) for ids in wanted]
        assert iterator.epoch == (epoch if split == "train" else 0)
        assert ids_of(iterator) == wanted
        assert len(iterator) == len(wanted) == math.ceil(iterator.size / 8)


@pytest.mark.parametrize("shards", [1, 2, 3, 5, 21])
def test_every_validation_image_comes_once_on_any_number_of_shards(pack, shards):
    pipelines = [pipeline(pack, split="val", shard_id=shard, num_shards=shards) for shard in range(shards)]
    iterator = foraug.Iterator(pipelines, NAMES)
    for _ in range(2):
        steps = list(iterator)
        assert {len(step) for step in steps} == {shards} and len(steps) == len(iterator)
        assert sorted(int(each) for step in steps for batch in step for each in batch["ids"]) == [*range(IMAGES["val"])]


def test_without_auto_reset_an_epoch_stays_ended_until_a_reset(pack):
    iterator = foraug.Iterator(pipeline(pack), NAMES)
    list(iterator)
    assert next(iterator, None) is None
    iterator.reset()
    iterator.reset()
    assert ids_of([next(iterator)]) == ids_from_loader(pack, 1)[:1]


@pytest.mark.parametrize(
    "executor",
    [{}, {"prefetch_queue_depth": 4}, {"exec_dynamic": False}, {"exec_async": False, "exec_pipelined": False}],
    ids=str,
)
@pytest.mark.parametrize("split", ["train", "val"])
def test_after_an_early_stop_a_reset_or_a_new_loop_starts_a_whole_epoch(pack, split, executor):
    iterator = foraug.Iterator(pipeline(pack, split=split, executor=executor), NAMES, prepare_first_batch=False)
    for turn, (steps, resets) in enumerate([(1, True), (2, False), (len(iterator), True), (len(iterator), False)]):
        assert len(list(islice(iterator, steps))) == steps
        if resets:
            iterator.reset()
        assert ids_of(iterator) == ids_from_loader(pack, 2 * turn + 1, split=split)


@pytest.mark.parametrize(("policy", "auto_reset"), [(None, False), (LastBatchPolicy.PARTIAL, True)])
def test_a_run_restored_at_every_point_is_the_unbroken_run(pack, policy, auto_reset, device):
    def iterator_from(checkpoint):
        built = pipeline(pack, checkpoint, device, epoch_size=27, start_epoch=0 if checkpoint else 2)
        return foraug.Iterator(built, NAMES, last_batch_policy=policy, auto_reset=auto_reset)

    def train(iterator):
        """Yields what happened, and a checkpoint, at each point where a script might save. Epoch 3 stops early."""
        for epoch in range(iterator.epoch, 6):
            for (batch,) in iterator:
                yield (epoch, batch["images"].cpu().numpy().tobytes()), iterator.checkpoints()
                if epoch == 3:
                    break
            iterator.reset()
            yield (epoch, "validated"), iterator.checkpoints()

    events, checkpoints = zip(*train(iterator_from(None)), strict=True)
    assert [epoch for epoch, event in events if event == "validated"] == [2, 3, 4, 5]
    for point, (checkpoint,) in enumerate(checkpoints):
        epoch, event = events[point]
        if epoch != 3 or event == "validated":  # this script does not save that it has stopped
            (again,) = iterator_from(checkpoint).checkpoints()
            ends_epoch = events[point + 1 : point + 2] == ((epoch, "validated"),)  # so a resume is past its validation
            assert tuple(event for event, _ in train(iterator_from(again))) == events[point + 1 + ends_epoch :]


@pytest.mark.parametrize("take", [next, lambda iterator: next(iter(iterator))], ids=["next", "loop"])
def test_jobs_of_one_batch_each_go_on_by_one(pack, take):
    wanted, checkpoint = [ids for epoch in range(2) for ids in ids_from_loader(pack, epoch, epoch_size=16)], None
    for job, ids in enumerate(wanted, 1):
        iterator = foraug.Iterator(pipeline(pack, checkpoint, epoch_size=16), NAMES)
        assert (ids_of([take(iterator)]), iterator.epoch) == ([ids], job // 2)
        (checkpoint,) = iterator.checkpoints()


def test_a_pass_begins_at_its_first_next_and_ends_the_one_before(pack):
    iterator = foraug.Iterator(pipeline(pack), NAMES)
    older = iter(iterator)
    served = ids_of(islice(older, 2))
    newer = iter(iterator)
    assert served + ids_of(islice(older, 2)) == ids_from_loader(pack, 0)[:4]
    assert ids_of(islice(newer, len(iterator))) == ids_from_loader(pack, 1)
    with pytest.raises(UsageError, match=r"newer pass.*second pipeline"):
        next(older)
    assert ids_of(islice(iterator, 1)) == ids_from_loader(pack, 2)[:1] and list(newer) == []


@pytest.mark.parametrize(
    ("step", "epoch", "wanted"), [(4, 1, [[0, 5, 9, 6], [2, 4, 10, 1]]), (6, 2, [[4, 9, 10, 3], [0, 5, 11, 2]])]
)
def test_a_checkpoint_of_release_0_4_goes_on_with_the_next_batch(drawn_pack, step, epoch, wanted):
    """Never rewrite these files or values. Step 6 was an epoch's last."""

    def graph():
        return foraug.reader(drawn_pack.with_name("format2.pack"), recipe=RECIPE, epochs=4, outputs=["image_ids"])

    saved = drawn_pack.with_name(f"dali-0.4-step{step}.checkpoint").read_bytes()
    iterator = foraug.Iterator(pipeline_of(graph, batch_size=4, enable_checkpointing=True, checkpoint=saved), ["ids"])
    assert (iterator.epoch, ids_of(islice(iterator, 2))) == (epoch, wanted)


@pytest.mark.parametrize("steps", [0, 5, 12, 29])
def test_it_takes_the_checkpoint_of_a_pipeline_that_ran_by_itself(pack, steps):
    alone = pipeline(pack)
    for _ in range(steps):
        alone.run()
    iterator = foraug.Iterator(pipeline(pack, alone.checkpoint()), NAMES)
    epoch, step = divmod(steps, len(iterator))
    assert (iterator.epoch, ids_of(iterator)) == (epoch, ids_from_loader(pack, epoch)[step:])
    wanted = ids_from_loader(pack, epoch + 1)
    assert ids_of(islice(iterator, 2)) == wanted[:2]
    assert pipeline(pack, iterator.checkpoints()[0]).run()[1].as_array()[:, 0].tolist() == wanted[2]


def test_the_pipelines_own_checkpoint_is_exact_under_the_iterator(pack):
    iterator = foraug.Iterator(built := pipeline(pack), NAMES)
    for _ in range(2):
        list(islice(iterator, 3))
    restored = foraug.Iterator(pipeline(pack, built.checkpoint()), NAMES)
    assert torch.equal(next(restored)[0]["images"], next(iterator)[0]["images"])


def test_another_source_sees_the_epochs_and_may_not_end_one_early(pack):
    def epochs(batch):
        if batch.epoch_idx == 1 and batch.iteration == 2:
            raise StopIteration
        return np.full((8, 1), batch.epoch_idx)

    def graph():
        reader = foraug.reader(pack, recipe=RECIPE, epochs=9, outputs=["image_ids"])
        return *reader, fn.external_source(epochs, batch_info=True)

    iterator = foraug.Iterator(pipeline_of(graph), ["ids", "epochs"])
    for epoch, steps in enumerate([12, 2]):
        batches = list(islice(iterator, steps))
        assert ids_of(batches) == ids_from_loader(pack, epoch)[:steps]
        assert {int(batch["epochs"][0]) for (batch,) in batches} == {epoch}
    with pytest.raises(UsageError, match=r"ended epoch 1 after 2 of the reader's 12 batches.*epoch_size"):
        next(iterator)


def test_fewer_images_than_a_batch_are_served_unless_they_would_be_dropped(pack):
    for policy, size in (LastBatchPolicy.PARTIAL, 5), (LastBatchPolicy.FILL, 8):
        iterator = foraug.Iterator(pipeline(pack, subset=range(5), decoder="dali"), NAMES, last_batch_policy=policy)
        (ids,) = ids_of(iterator)
        assert len(ids) == size and set(ids) == set(range(5))
    for use in (lambda built: foraug.Iterator(built, NAMES)), (lambda built: built.run()):
        with pytest.raises(UsageError, match="5 images do not fill one batch of 8"):
            use(pipeline(pack, subset=range(5)))


def test_a_pipeline_that_has_run_keeps_its_policy(pack):
    built = pipeline(pack)
    foraug.Iterator(built, NAMES)
    with pytest.raises(UsageError, match="has run under another last_batch_policy"):
        foraug.Iterator(built, NAMES, last_batch_policy=LastBatchPolicy.PARTIAL)
    assert ids_of(foraug.Iterator(built, NAMES)) == ids_from_loader(pack, 0)


def test_a_refused_policy_leaves_the_pipeline_as_it_was(pack):
    next(first := foraug.Iterator(pipeline(pack), NAMES))
    restored = pipeline(pack, first.checkpoints()[0])
    with pytest.raises(UsageError, match="saved under another last_batch_policy"):
        foraug.Iterator(restored, NAMES, last_batch_policy=LastBatchPolicy.PARTIAL)
    assert ids_of(foraug.Iterator(restored, NAMES)) == ids_from_loader(pack, 0)[1:]


@pytest.mark.parametrize("steps", [0, 1, 5])  # the last is in the second epoch
def test_a_dropped_iterator_frees_its_pipeline_and_the_reader(pack, steps):
    iterator = foraug.Iterator(built := pipeline(pack, split="val"), NAMES, auto_reset=True)
    for _ in range(steps):
        next(iterator, None)
    references = [weakref.ref(built), weakref.ref(sources_of(built)[0])]
    del built, iterator
    for _ in references:
        gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_what_it_cannot_serve_is_refused(pack):
    partial = foraug.Iterator(pipeline(pack), NAMES, last_batch_policy=LastBatchPolicy.PARTIAL)
    next(partial)
    for pipelines, options, message in [
        (pipeline_of(lambda: (fn.random.uniform(), fn.random.uniform())), {}, "has no fn.reader"),
        (pipeline, {}, "what your @pipeline_def function returns"),
        (pipeline(pack), {"reader_name": "Train"}, "has name='Train'"),
        (pipeline(pack), {"output_map": ["images"]}, "each of the graph's 2 outputs"),
        (pipeline(pack), {"last_batch_policy": "drop"}, "LastBatchPolicy"),
        (pipeline(pack, drop_last=True), {"last_batch_policy": LastBatchPolicy.FILL}, "contradicts"),
        ([pipeline(pack), pipeline(pack, seed=1, epoch_size=16)], {}, "epochs of 2 and 12 batches"),
        ([pipeline(pack), pipeline(pack)], {}, "same images. Give each reader its shard_id"),
        (pipeline(pack, partial.checkpoints()[0]), {}, "another last_batch_policy"),
        ([pipeline(pack, partial.checkpoints()[0]), pipeline(pack, seed=1)], {}, "different steps"),
    ]:
        with pytest.raises(UsageError, match=message):
            foraug.Iterator(pipelines, **{"output_map": NAMES, **options})
