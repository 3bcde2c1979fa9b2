"""torchrun --nproc-per-node 2 examples/dali_pipeline.py imagenet.pack --output runs/foraug

A usual ImageNet script on DALI, before and after adding ForAug. The two differ in `read_before` and `read_after`, and
in the iterator's class. With --before it takes a folder with train/ and val/. With no data it uses the bundled photos.

With --output, stop it at any time: the same command goes on from the last checkpoint, in mid-epoch too.
"""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from nvidia.dali import fn, pipeline_def
from nvidia.dali.auto_aug.rand_augment import rand_augment
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy
from torch.nn.parallel import DistributedDataParallel
from torchvision.models import get_model

from dali_foraug import Recipe
from dali_foraug import fn as foraug
from dali_foraug.demo import demo_pack
from dali_foraug.pack import Pack

ON_GPU = torch.cuda.is_available()
RANK, LOCAL_RANK = int(os.environ.get("RANK", 0)), int(os.environ.get("LOCAL_RANK", 0))


def read_before(args: argparse.Namespace, split: str) -> tuple[Any, ...]:
    folder, size, device = os.path.join(args.data, split), args.image_size, "mixed" if ON_GPU else "cpu"
    shard = {"shard_id": RANK, "num_shards": dist.get_world_size()}
    jpegs, labels = fn.readers.file(
        file_root=folder, random_shuffle=split == "train", pad_last_batch=True, name="Reader", **shard
    )
    if split == "val":
        return fn.crop(fn.resize(fn.decoders.image(jpegs, device=device), resize_shorter=size), crop=[size] * 2), labels
    images = fn.resize(fn.decoders.image_random_crop(jpegs, device=device), size=[size] * 2)
    return fn.flip(images, horizontal=fn.random.coin_flip()), labels


def read_after(args: argparse.Namespace, split: str) -> tuple[Any, ...]:
    recipe = (Recipe if split == "train" else Recipe.evaluation)(image_size=args.image_size)
    device = "gpu" if ON_GPU else "cpu"
    return foraug.reader(args.data, split=split, recipe=recipe, epochs=args.epochs, device=device)


@pipeline_def(enable_conditionals=True, enable_checkpointing=True)
def pipeline(args: argparse.Namespace, split: str) -> tuple[Any, Any]:
    images, labels = read_before(args, split) if args.before else read_after(args, split)
    if split == "train":
        images = rand_augment(images, n=2, m=9, shape=[args.image_size] * 2)
    images = fn.crop_mirror_normalize(images, mean=[123.7, 116.3, 103.5], std=[58.4, 57.1, 57.4])
    return images, labels.gpu() if ON_GPU else labels


def batches(args: argparse.Namespace, split: str, checkpoint: bytes | None = None) -> Any:
    place = {"device_id": LOCAL_RANK if ON_GPU else None, "num_threads": 4}
    built = pipeline(args, split, batch_size=args.batch_size, seed=RANK, checkpoint=checkpoint, **place)
    policy = LastBatchPolicy.DROP if split == "train" else LastBatchPolicy.PARTIAL
    iterator = DALIGenericIterator if args.before else foraug.Iterator
    return iterator(built, ["images", "labels"], reader_name="Reader", last_batch_policy=policy, auto_reset=True)


def save(path: Path, network: torch.nn.Module, optimizer: torch.optim.Optimizer, steps: int, train: Any) -> None:
    """One file holds every rank's DALI checkpoint, so that a kill cannot leave the ranks at different steps."""
    checkpoints: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(checkpoints, train.checkpoints()[0])
    if RANK == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        state = {
            "model": network.state_dict(),
            "optimizer": optimizer.state_dict(),
            "steps": steps,
            "dali": checkpoints,
        }
        torch.save(state, path.with_suffix(".tmp"))
        path.with_suffix(".tmp").replace(path)


@torch.no_grad()
def validate(network: torch.nn.Module, val: Any, device: torch.device) -> tuple[int, int]:
    """The hits and the images of all ranks."""
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for (batch,) in val:
        counts[0] += (network(batch["images"]).argmax(1) == batch["labels"].squeeze(1)).sum()
        counts[1] += len(batch["labels"])
    dist.all_reduce(counts)
    return int(counts[0]), int(counts[1])


def run(args: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    classes = len(os.listdir(Path(args.data, "train")) if args.before else Pack(args.data).classes)
    network = get_model(args.model, num_classes=classes).to(device)
    model, optimizer = DistributedDataParallel(network), torch.optim.AdamW(network.parameters())

    steps, checkpoint, path = 0, None, args.output and args.output / "checkpoint.pt"
    if path and path.exists():
        saved = torch.load(path, map_location="cpu")
        if len(saved["dali"]) != dist.get_world_size():
            raise SystemExit(
                f"{path} is for {len(saved['dali'])} rank(s). Resume on as many, or give another --output."
            )
        network.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        steps, checkpoint = saved["steps"], saved["dali"][RANK]
    train, val = batches(args, "train", checkpoint), batches(args, "val")

    for epoch in range(steps // len(train) if args.before else train.epoch, args.epochs):
        model.train()
        for (batch,) in train:
            loss = torch.nn.functional.cross_entropy(model(batch["images"]), batch["labels"].squeeze(1).long())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1
            if path and steps % args.save_every == 0 and steps % len(train):  # the last step is saved after validation
                save(path, network, optimizer, steps, train)
        hits, images = validate(network.eval(), val, device)
        if RANK == 0:
            print(f"epoch {epoch}: {len(train)} steps, and then {hits} of {images} validation images right", flush=True)
        if path:
            save(path, network, optimizer, steps, train)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", help="a pack's folder or URL, or with --before a folder of photos")
    parser.add_argument("--before", action="store_true", help="run the stock pipeline")
    parser.add_argument("--output", type=Path, help="a folder for the checkpoint, which every node can read")
    parser.add_argument("--model", default="resnet18", help="one of torchvision's")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, help="on each rank (default: 256, or 3 for the bundled photos)")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--save-every", type=int, default=200, metavar="STEPS")
    args = parser.parse_args()
    if args.before and not args.data:
        parser.error("--before needs a folder with train/ and val/")
    args.batch_size = args.batch_size or (256 if args.data else 3)

    device = torch.device(f"cuda:{LOCAL_RANK}" if ON_GPU else "cpu")
    if ON_GPU:
        torch.cuda.set_device(device)
    alone: dict[str, Any] = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl" if ON_GPU else "gloo", **alone)
    with nullcontext(args.data) if args.data else demo_pack() as args.data:
        run(args, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
