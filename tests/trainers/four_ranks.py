"""four_ranks.py PACK FOLDER: what ranks in a process group must agree on. They are forked, to start quickly."""

import os
import sys
from contextlib import nullcontext, suppress
from functools import partial
from importlib import reload
from itertools import count, islice
from pathlib import Path

import lightning
import pytest
import torch
import torch.distributed as dist

from dali_foraug import ForAugLoader, Recipe
from dali_foraug import fn as foraug
from dali_foraug._support.environment import agreement
from dali_foraug.errors import UsageError
from dali_foraug.integrations.lightning import ForAugFabric, prepare
from tests.fn.graphs import pipeline_of
from tests.fn.manual import run_blocks

PACK, FOLDER, RANKS = sys.argv[1], Path(sys.argv[2]), 4
COMMON = {"recipe": Recipe(image_size=8), "epochs": 9, "decoder": "builtin", "outputs": ["image_ids"]}
seeds = count(100)


def loader(pack=PACK, **options):
    return ForAugLoader(pack, **{"batch_size": 3, "device": "cpu", **COMMON, **options})


def iterator(**options):
    return foraug.Iterator(pipeline_of(lambda: foraug.reader(PACK, **COMMON | options), batch_size=3), ["ids"])


def gathered(value):
    values = [None] * RANKS
    dist.all_gather_object(values, value)
    return values


def assert_shared_out(ids):
    served = [int(each) for own in gathered(ids) for each in own]
    assert len(set(served)) == len(served) == 96


def assert_refused(message, usual, odd):
    """The last rank is odd, and comes last. So the others serve without waiting for it."""
    seed, is_odd = next(seeds), dist.get_rank() == RANKS - 1
    if is_odd:
        dist.barrier()
    with pytest.raises(UsageError, match=message) if is_odd else nullcontext():
        (odd if is_odd else usual)(seed=seed)
    if not is_odd:
        dist.barrier()


def check_disagreements():
    def first_batch(build, seed, **changes):
        next(iter(build(**{"seed": seed, **changes})))

    for build, name, changes in [
        (loader, "subset", {"subset": range(90)}),
        (loader, "weights", {"weights": "balanced"}),
        (loader, "batch_size", {"batch_size": 2}),
        (loader, "epochs", {"epochs": 8}),
        (loader, "the recipe's flip", {"recipe": Recipe(image_size=8, flip=0)}),
        (loader, "pack", {"pack": Path(__file__).parents[1] / "data/format2.pack"}),
        (iterator, "epoch", {"start_epoch": 1}),
    ]:
        assert_refused(f"rank 3 has {name}=", partial(first_batch, build), partial(first_batch, build, **changes))
    local = partial(first_batch, loader, rank=1, world_size=RANKS)
    assert_refused("rank 3 of the process group has rank=1.*Leave rank out", partial(first_batch, loader), local)
    for build in loader, iterator:
        usual = partial(first_batch, build)
        assert_refused(
            r"has seed=-1\d\d and another rank has 1\d\d.*look.*=1", usual, lambda seed, run=usual: run(-seed)
        )

        def after_looks(looks, seed, build=build):
            batches = build(seed=seed)
            for _ in range(looks):
                next(iter(batches))
            list(islice(batches, 2))

        assert_refused("has epoch=1 and another rank has 0", partial(after_looks, 0), partial(after_looks, 1))

    def epochs(numbers, validates, seed):
        train = loader(seed=seed)
        for number in numbers:
            train.set_epoch(number)
            list(train)
            if validates:
                list(loader(split="val", recipe=None))

    alone = "has split='val' and another rank has 'train'.*one rank alone, pass world_size=1"
    assert_refused(alone, partial(epochs, [0, 1], False), partial(epochs, [0, 1], True))
    assert_refused(
        "has epoch=0 and another rank has 2", partial(epochs, [0, 1, 2], False), partial(epochs, [0, 1, 0], False)
    )


def check_a_restart():
    """torchrun starts the ranks anew on the same store, where they resume at another epoch."""
    reload(agreement)
    (train := loader(seed=7)).set_epoch(5)
    assert_shared_out(torch.cat([ids for (ids,) in train]))


def check_what_one_rank_may_do_alone():
    train = loader()
    if dist.get_rank() == 0:
        loader(seed=5).peek()
        list(loader(seed=6, world_size=1))
        next(iter(train))
    for epoch in 3, 4:
        train.set_epoch(epoch)
        assert_shared_out(torch.cat([ids for (ids,) in train]))
    assert_shared_out(torch.cat([batch["ids"] for (batch,) in iterator()]))
    calls = count(dist.get_rank() * 100)
    failing = loader(outputs=["image_ids", "images"], transform=lambda images: images * (1 / (next(calls) - 3)))
    for _ in range(2):
        served = []
        while len(served) < len(failing):
            with suppress(ZeroDivisionError):  # on rank 0, in mid-epoch
                served.extend(ids for ids, _ in failing)
        assert_shared_out(torch.cat(served))
    val = loader(split="val", recipe=Recipe.evaluation(image_size=8), seed=dist.get_rank())
    assert sorted(torch.cat(gathered(torch.cat([ids for (ids,) in val]))).tolist()) == list(range(21))


class WithEveryRanksShare(lightning.LightningModule):
    def configure_model(self):
        self.layer = torch.nn.Linear(1, 1)

    def val_dataloader(self):
        return prepare(self.trainer, loader())

    def validation_step(self, batch):
        raise AssertionError("the loader was accepted")


def check_tensor_parallelism():
    mesh = dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))

    def smaller(pack, **options):
        mixing = {"recipe": Recipe(image_size=8, mixup=1), "outputs": ["images", "labels", "image_ids"]}
        return loader(**options | mixing | {"batch_size": 6})

    train = run_blocks("loader.md", "Tensor parallelism", {"mesh": mesh, "ForAugLoader": smaller})["loader"]
    first, its_peer, second, other_peer = gathered(list(train))
    torch.testing.assert_close((first, second), (its_peer, other_peer), rtol=0, atol=0)
    assert len({int(each) for *_, ids in first + second for each in ids}) == 96

    if strategy := getattr(lightning.fabric.strategies, "ModelParallelStrategy", None):
        parallel = strategy(lambda model, _: model, data_parallel_size=2, tensor_parallel_size=2)
        fabric = ForAugFabric(accelerator="cpu", devices=RANKS, strategy=parallel)
        fabric.launch()
        assert fabric.setup_dataloaders(train) is train
        with pytest.raises(UsageError, match=r"among 4 ranks.*world_size=2"):
            fabric.setup_dataloaders(loader())
        parallel = lightning.pytorch.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=2)
        trainer = lightning.Trainer(accelerator="cpu", devices=RANKS, strategy=parallel, logger=False)
        with pytest.raises(UsageError, match=r"among 4 ranks.*world_size=2"):
            trainer.validate(WithEveryRanksShare())


def run_rank(rank):
    os.environ.update(LOCAL_RANK=str(rank))
    dist.init_process_group("gloo", init_method=(FOLDER / "store").as_uri(), rank=rank, world_size=RANKS)
    check_what_one_rank_may_do_alone()
    check_disagreements()
    check_a_restart()
    check_tensor_parallelism()
    dist.barrier()
    (FOLDER / f"passed-{rank}").touch()


torch.multiprocessing.start_processes(run_rank, nprocs=RANKS, start_method="fork")
