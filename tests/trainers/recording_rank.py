"""One rank, which writes down what its loaders serve. It is told nothing that they should find for themselves."""

import argparse
import json
import zlib
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist

from dali_foraug import ForAugLoader, Recipe


def loader_of(pack, batch_size, split="train"):
    recipe = Recipe(image_size=16) if split == "train" else Recipe.evaluation(image_size=16)
    outputs = ("image_ids", "images")
    return ForAugLoader(
        pack, split=split, batch_size=batch_size, recipe=recipe, epochs=2, drop_last=False, outputs=outputs
    )


def fingerprints(batch):
    return [[int(image_id), zlib.crc32(image.numpy())] for image_id, image in zip(*batch, strict=True)]


def in_step(batches):
    for batch in batches:
        dist.all_reduce(torch.zeros(1))  # as a trainer does: a rank with a batch too many would fail here
        yield fingerprints(batch)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("pack")
    parser.add_argument("output", type=Path)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--state", type=json.loads)
    parser.add_argument("--group", type=json.loads, default={}, help="arguments for init_process_group")
    args = parser.parse_args()

    dist.init_process_group("gloo", **args.group)
    train, val = loader_of(args.pack, args.batch_size), loader_of(args.pack, args.batch_size, "val")
    if args.state:
        train.load_state_dict(args.state)
    record = {
        "train": list(in_step(islice(train, args.steps))),
        "state": train.state_dict(),
        "val": list(in_step(val)),
        "val_length": len(val),
        "threads": train.num_threads,
    }
    (args.output / f"{dist.get_rank()}.json").write_text(json.dumps(record))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
