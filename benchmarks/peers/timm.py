"""timm's loader, as its train.py builds it with `--aa` and `--use-multi-epochs-loader`."""

from collections.abc import Generator
from typing import Any

import torch
from timm.data import ImageDataset, create_loader

from .workload import RECIPE, SIZE, Stream, Workload

_BATCHES_PER_WORKER = 2  # create_loader has no setting for it


def open_timm(work: Workload) -> Stream:
    dataset = ImageDataset(str(work.image_folder))
    samples = dataset.reader.samples
    dataset.reader.samples = samples[work.shard :: work.shards]  # timm's own sharding needs a process group
    loader = create_loader(
        dataset,
        input_size=(3, SIZE, SIZE),
        batch_size=work.batch_size,
        is_training=True,
        scale=RECIPE.crop_scale,
        hflip=RECIPE.flip,
        auto_augment=work.recipe.auto_augment or "3a",
        re_prob=work.recipe.erase,
        re_mode=work.recipe.erase_mode,
        color_jitter=work.recipe.color_jitter,
        interpolation="bicubic",
        mean=RECIPE.mean,
        std=RECIPE.std,
        num_workers=work.threads,
        pin_memory=work.device != "cpu",
        device=torch.device(work.device),
        use_prefetcher=True,  # workers send bytes, and the device normalises them
        use_multi_epochs_loader=True,  # workers run on into the next epoch
    )

    def batches() -> Generator[Any, None, None]:
        while True:
            yield from loader

    backlog = _BATCHES_PER_WORKER * work.threads + 1
    return Stream(batches(), lambda: (path for path, _ in samples), backlog, burst=work.threads)
