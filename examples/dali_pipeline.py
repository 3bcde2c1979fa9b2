"""python examples/dali_pipeline.py imagenet.pack

Adds ForAug to a usual ImageNet pipeline of DALI's. One call takes the place of the reader, the decoder, the crop and
the flip; RandAugment, normalisation and the iterator stay as they were. Without a pack it uses the bundled photos.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug.rand_augment import rand_augment
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from dali_foraug import Recipe
from dali_foraug import fn as foraug
from dali_foraug.demo import demo_pack


@pipeline_def(enable_conditionals=True)
def training_pipeline(pack: Path, epochs: int, device: str) -> tuple[Any, Any]:
    recipe = Recipe(image_size=224)
    # Before: fn.readers.file, fn.decoders.image_random_crop, fn.resize and fn.flip.
    images, labels = foraug.reader(pack, recipe=recipe, epochs=epochs, shard_id=0, num_shards=1, device=device)

    images = rand_augment(images, n=2, m=9, shape=[recipe.image_size] * 2)
    mean, std = [255 * each for each in recipe.mean], [255 * each for each in recipe.std]
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, output_layout="CHW", mean=mean, std=std), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, help="default: 256, or 3 for the bundled photos")
    args = parser.parse_args()
    batch_size = args.batch_size or (256 if args.pack else 3)
    device, device_id = ("gpu", 0) if torch.cuda.is_available() else ("cpu", None)

    with nullcontext(args.pack) if args.pack else demo_pack() as pack:
        pipeline = training_pipeline(
            pack, args.epochs, device, batch_size=batch_size, num_threads=4, device_id=device_id, seed=0
        )
        # Before: reader_name="Reader".
        size = foraug.steps_per_epoch(pack, batch_size=batch_size, num_shards=1) * batch_size
        loader = DALIGenericIterator(pipeline, ["images", "labels"], size=size, auto_reset=True)
        for epoch in range(args.epochs):
            seen = 0
            for (batch,) in loader:
                images, labels = batch["images"], batch["labels"].squeeze(1)
                seen += len(labels)  # your training step goes here
            print(f"epoch {epoch}: {seen} images in batches of {list(images.shape)} on {images.device}")


if __name__ == "__main__":
    main()
