"""FFCV with crop and flip, on an FFCV file that is written from the ImageFolder before timing starts."""

import io
from collections.abc import Generator
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader
from ffcv.reader import Reader
from ffcv.writer import DatasetWriter
from torchvision.datasets import ImageFolder

from dali_foraug.pack import Pack

from .contenders import MOST_FFCV_IMAGES
from .workload import RECIPE, SIZE, Stream, Workload

_JPEG_QUALITY = 90  # as in FFCV's own ImageNet recipe
_SAMPLES_IN_A_PASS = 1 << 18  # FFCV starts a thread and allocates its buffers anew for each pass


def _file_of(work: Workload) -> Path:
    return work.scratch / "train.beton"


def prepare(work: Workload) -> None:
    """Writes this rank's share of the images to an FFCV file."""
    photos = ImageFolder(work.image_folder, allow_empty=True)
    share = np.random.default_rng(0).permutation(len(photos))[work.shard :: work.shards][:MOST_FFCV_IMAGES]
    images = RGBImageField("jpg", max_resolution=Pack(work.pack).max_side, jpeg_quality=_JPEG_QUALITY)
    writer = DatasetWriter(str(_file_of(work)), {"image": images, "label": IntField()}, num_workers=work.threads)
    with redirect_stderr(io.StringIO()):  # hides the writer's progress bar
        writer.from_indexed_dataset(torch.utils.data.Subset(photos, share.tolist()))


def open_ffcv(work: Workload) -> Stream:
    images = [
        RandomResizedCropRGBImageDecoder((SIZE,) * 2, scale=RECIPE.crop_scale),
        transforms.RandomHorizontalFlip(RECIPE.flip),
    ]
    labels = [IntDecoder(), transforms.ToTensor(), transforms.Squeeze(1)]
    normalise = transforms.NormalizeImage(255 * np.array(RECIPE.mean), 255 * np.array(RECIPE.std), np.float32)
    if work.device == "cpu":  # on the CPU, FFCV compiles the normalisation into one loop with the earlier steps
        images += [normalise, transforms.ToTensor(), transforms.ToTorchImage()]
    else:
        device = torch.device(work.device)
        images += [transforms.ToTensor(), transforms.ToDevice(device), transforms.ToTorchImage(), normalise]
        labels.append(transforms.ToDevice(device))
    count, random = int(Reader(str(_file_of(work))).num_samples), np.random.default_rng(work.seed)
    order = np.concatenate([random.permutation(count) for _ in range(-(-_SAMPLES_IN_A_PASS // count))])
    loader = Loader(
        str(_file_of(work)),
        work.batch_size,
        num_workers=work.threads,
        indices=order.astype(np.uint64),
        pipelines={"image": images, "label": labels},
        batches_ahead=work.prefetch,
    )

    def batches() -> Generator[Any, None, None]:
        while True:
            reading = iter(loader)
            try:
                yield from reading
            finally:
                reading.close()
                reading.join()  # FFCV's thread would abort the process at exit if left running

    return Stream(batches(), lambda: [_file_of(work)], backlog=work.prefetch + 1)
