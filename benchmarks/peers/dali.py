"""Stock DALI on an ImageFolder, built from DALI's own operators alone."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import backend, fn, pipeline_def, types
from nvidia.dali.auto_aug.rand_augment import rand_augment

from dali_foraug._engine.dali.decode import decodes_windows
from dali_foraug._engine.dali.tuning import gpu_decoder_settings
from dali_foraug.pack import Pack

from .workload import JITTER, RECIPE, SIZE, Stream, Workload


def tuned_decoder(work: Workload) -> dict[str, Any]:
    """The settings that the loader gives DALI's decoder."""
    if work.device == "cpu":
        return {}
    return gpu_decoder_settings(Pack(work.pack).split("train"), work.gpu_index, work.threads) | work.decoder_options


def pipeline_options(work: Workload) -> dict[str, Any]:
    return {
        "batch_size": work.batch_size,
        "num_threads": work.threads,
        "device_id": work.gpu_index,
        "prefetch_queue_depth": work.prefetch,
        "seed": work.seed + work.shard,
    }


def batches_of(pipeline: Any) -> Generator[Any, None, None]:
    while True:
        *images, labels = (torch.from_dlpack(output.as_tensor()) for output in pipeline.run())
        yield images if len(images) > 1 else images[0], labels[:, 0]


def normalised(images: Any, **options: Any) -> Any:
    mean, std = [255 * each for each in RECIPE.mean], [255 * each for each in RECIPE.std]
    return fn.crop_mirror_normalize(images, mean=mean, std=std, dtype=types.FLOAT, output_layout="CHW", **options)


def open_dali(work: Workload, *, augment: bool) -> Stream:
    define = pipeline_def(enable_conditionals=augment)(_graph)
    return stream_of(define(work, augment, tuned_decoder(work), **pipeline_options(work)), work)


def stream_of(pipeline: Any, work: Workload) -> Stream:
    # The reader is a batch ahead of the pipeline's queue.
    return Stream(batches_of(pipeline), lambda: Path(str(work.image_folder)).glob("*/*.*"), backlog=work.prefetch + 2)


def read_files(work: Workload) -> tuple[Any, Any]:
    """The JPEGs, and their labels on the device."""
    jpegs, labels = fn.readers.file(
        file_root=str(work.image_folder),
        random_shuffle=True,
        shard_id=work.shard,
        num_shards=work.shards,
        dont_use_mmap=True,  # mapped files cannot be dropped from the page cache
    )
    return jpegs, fn.cast(labels if work.device == "cpu" else labels.gpu(), dtype=types.INT64)


def decoding_options(work: Workload, decoder_settings: dict[str, Any]) -> dict[str, Any]:
    can_rotate = backend.GetSchema("decoders__ImageRandomCrop").HasArgument("adjust_orientation")
    unrotated = {"adjust_orientation": False} if can_rotate else {}
    return {"device": "cpu" if work.device == "cpu" else "mixed", **unrotated, **decoder_settings}


def blurred(images: Any) -> Any:
    return fn.gaussian_blur(images, sigma=fn.random.uniform(range=(0.1, 2.0)))


def _graph(work: Workload, augment: bool, decoder_settings: dict[str, Any]) -> tuple[Any, Any]:
    jpegs, labels = read_files(work)
    decoding = decoding_options(work, decoder_settings)
    crop = {"random_area": RECIPE.crop_scale, "random_aspect_ratio": (3 / 4, 4 / 3), "num_attempts": 10}
    resize = {"size": [SIZE] * 2, "interp_type": types.INTERP_CUBIC, "antialias": True}
    if decodes_windows("cpu" if work.device == "cpu" else "gpu"):
        images = fn.resize(fn.decoders.image_random_crop(jpegs, **decoding, **crop), **resize)
    else:  # as in the loader, avoid the fused decoder where it might crash
        images = fn.random_resized_crop(fn.decoders.image(jpegs, **decoding), **crop, **resize)
    if augment and work.recipe.auto_augment:
        # Always one operation, to match timm's two operations with probability 0.5 each.
        images = rand_augment(images, n=1, m=27, shape=[SIZE] * 2)
    elif augment:
        images = _colour_steps(images)
    return normalised(images, mirror=fn.random.coin_flip(probability=RECIPE.flip)), labels


def _colour_steps(images: Any) -> Any:
    choice = fn.random.choice(3)
    if choice == 0:
        grey = fn.color_space_conversion(images, image_type=types.RGB, output_type=types.GRAY)
        images = fn.color_space_conversion(grey, image_type=types.GRAY, output_type=types.RGB)
    elif choice == 1:
        solarised = [float(min(level, 255 - level)) for level in range(256)]
        images = fn.lookup_table(images, keys=list(range(256)), values=solarised, dtype=types.UINT8)
    else:
        images = blurred(images)
    # One fused pass, which does less than 3-Augment specifies: the order is fixed, and contrast pivots on 128.
    factors = (1 - JITTER, 1 + JITTER)
    return fn.color_twist(
        images,
        brightness=fn.random.uniform(range=factors),
        contrast=fn.random.uniform(range=factors),
        saturation=fn.random.uniform(range=factors),
    )
