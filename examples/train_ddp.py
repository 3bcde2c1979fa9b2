"""torchrun --nproc-per-node 8 examples/train_ddp.py imagenet.pack --output runs/resnet50

Trains a timm model with ForAug, in mixed precision on a GPU. Stop it at any time: the same command goes on from
the last checkpoint, in mid-epoch too. At the end it adds each class's accuracy to a CSV file for `class-effects`.

The checkpoint records the image size, mean and std, in the loader's state, where `dali-foraug bias` finds them.
"""

import argparse
import math
import os
import sys
from pathlib import Path
from typing import Any

import timm
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.analysis import ClassAccuracy
from dali_foraug.errors import ForAugError
from dali_foraug.pack import Pack


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack")
    parser.add_argument("--output", type=Path, required=True, help="this run's folder, which every node can read")
    parser.add_argument("--accuracy", type=Path, help="a CSV file that runs may share (default: OUTPUT/accuracy.csv)")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--pretrained", action="store_true", help="start from timm's weights; lower --lr to suit")
    parser.add_argument("--epochs", type=int, default=300)
    parser.add_argument("--batch-size", type=int, help="on each rank (default: 256, or all that a small pack has)")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save-every", type=int, default=200, metavar="STEPS")
    parser.add_argument("--decoder", choices=["dali", "builtin"], help="default: the loader's choice")
    return parser.parse_args()


def learning_rate(peak: float, epoch: int, epochs: int) -> float:
    warm_up = min((epoch + 1) / math.ceil(epochs / 60), 1)
    return peak * warm_up * (1 + math.cos(math.pi * epoch / epochs)) / 2


def create_network(args: argparse.Namespace, classes: int) -> Any:
    config = timm.get_pretrained_cfg(args.model)
    size = {"img_size": args.image_size} if config and config.fixed_input_size else {}  # as a ViT has
    return timm.create_model(args.model, pretrained=args.pretrained, num_classes=classes, **size)


def save(parts: dict[str, Any], path: Path) -> None:
    if dist.get_rank() == 0:  # the loader's state is the same on every rank
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save({name: part.state_dict() for name, part in parts.items()}, path.with_suffix(".tmp"))
        path.with_suffix(".tmp").replace(path)


def main() -> None:
    args = parse_arguments()
    pack = Pack(args.pack)
    if "val" not in pack.splits:
        sys.exit(
            f"{args.pack} has no val split to validate on. Put the photos in train/ and val/ folders, or give "
            "--labels a split column, and segment and pack them again."
        )
    torch.manual_seed(args.seed)
    network = create_network(args, len(pack.classes))
    pixels = {"image_size": args.image_size}
    if args.pretrained:  # the weights expect the normalisation that they were trained with
        pixels |= {name: network.pretrained_cfg[name] for name in ("mean", "std")}

    # The loaders find their rank, device and threads in torchrun's variables.
    recipe = Recipe(**pixels, cutmix=1.0, label_smoothing=0.1)
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    batch_size = args.batch_size or min(256, max(pack.split("train").num_images // ranks, 1))
    common: dict[str, Any] = {"batch_size": batch_size, "channels_last": True, "decoder": args.decoder}
    train = ForAugLoader(args.pack, recipe=recipe, epochs=args.epochs, seed=args.seed, **common)
    val = ForAugLoader(args.pack, split="val", recipe=Recipe.evaluation(**pixels), **common)
    device, on_gpu = train.device, train.device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    backend = "nccl" if on_gpu else "gloo"
    if ranks > 1:
        dist.init_process_group(backend)
    else:  # alone, as under plain python
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)

    model = DistributedDataParallel(network.to(device, memory_format=torch.channels_last))
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    needs_float16 = on_gpu and not torch.cuda.is_bf16_supported(including_emulation=False)  # a V100 or a T4
    mixed_precision = torch.autocast(device.type, torch.float16 if needs_float16 else torch.bfloat16, enabled=on_gpu)
    scaler = torch.amp.GradScaler(device.type, enabled=needs_float16)

    parts, checkpoint = {"model": network, "optimizer": optimizer, "loader": train}, args.output / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)

    for epoch in range(train.epoch, args.epochs):
        optimizer.param_groups[0]["lr"] = learning_rate(args.lr, epoch, args.epochs)
        model.train()
        losses = []
        for step, (images, labels) in enumerate(train, 1):
            with mixed_precision:
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.detach())
            if step % args.save_every == 0 and train.epoch == epoch:  # the last step is saved after validation
                save(parts, checkpoint)

        model.eval()
        accuracy = ClassAccuracy(val.dataset.classes)
        with torch.no_grad(), mixed_precision:
            for images, labels in val:
                accuracy.update(model(images), labels)
        overall = accuracy.overall()
        if train.rank == 0:
            print(f"epoch {epoch}: loss {torch.tensor(losses).mean():.4f}, accuracy {overall:.4f}", flush=True)
        if epoch == args.epochs - 1:
            accuracy.append_to(args.accuracy or args.output / "accuracy.csv", run=args.output.resolve().name)
        save(parts, checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except ForAugError as error:
        sys.exit(f"error: {error}")
