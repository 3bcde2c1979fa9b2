"""torchrun --nproc-per-node 8 examples/train_dino.py photos.pack --output runs/dino

Trains one of timm's ViTs by DINO, with lightly's head and loss. It needs no labels. Each epoch ends by saving the
teacher's weights as OUTPUT/backbone.pt.
"""

import argparse
import os
import sys
from pathlib import Path

import timm
import torch
import torch.distributed as dist
from lightly.loss import DINOLoss
from lightly.models.modules import DINOProjectionHead
from lightly.models.utils import update_momentum
from lightly.utils.scheduler import cosine_schedule, cosine_warmup_schedule
from torch.nn.parallel import DistributedDataParallel

from dali_foraug import ForAugLoader, views
from dali_foraug.errors import ForAugError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pack")
    parser.add_argument("--output", type=Path, required=True, help="this run's folder")
    parser.add_argument("--model", default="vit_small_patch16_224")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=64, help="on each rank")
    parser.add_argument("--lr", type=float, default=5e-4, help="for a batch of 256 over all ranks")
    parser.add_argument("--out-dim", type=int, default=65536, help="the width of the head's output")
    parser.add_argument("--original-prob", type=float, default=1, help="below 1, cut-outs get other backgrounds")
    parser.add_argument("--decoder", choices=["dali", "builtin"], help="default: the loader's choice")
    return parser.parse_args()


class Network(torch.nn.Module):
    """From a list of views to a list of outputs. The views of one size go through the backbone together."""

    def __init__(self, name: str, out_dim: int) -> None:
        super().__init__()
        self.backbone = timm.create_model(name, num_classes=0, dynamic_img_size=True)
        self.head = DINOProjectionHead(self.backbone.num_features, output_dim=out_dim, freeze_last_layer=1)

    def forward(self, crops: list[torch.Tensor]) -> list[torch.Tensor]:
        features = [self.backbone(torch.cat(alike)) for alike in (crops[:2], crops[2:]) if alike]
        return list(self.head(torch.cat(features)).float().chunk(len(crops)))


def main() -> None:
    args = parse_arguments()
    # The loader finds its rank, device and threads in torchrun's variables.
    recipes = views.dino(original_prob=args.original_prob)
    loader = ForAugLoader(args.pack, batch_size=args.batch_size, views=recipes, decoder=args.decoder)
    device, on_gpu = loader.device, loader.device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    has_bfloat16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    backend = "nccl" if on_gpu else "gloo"
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        dist.init_process_group(backend)
    else:  # alone, as under plain python
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    args.output.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    student, teacher = (Network(args.model, args.out_dim).to(device) for _ in range(2))
    model = DistributedDataParallel(student)
    teacher.load_state_dict(student.state_dict())
    teacher.requires_grad_(False)
    criterion = DINOLoss(args.out_dim).to(device)
    optimizer = torch.optim.AdamW(student.parameters(), weight_decay=0.04)
    peak_lr, steps = args.lr * args.batch_size * loader.world_size / 256, args.epochs * len(loader)

    for epoch in range(args.epochs):
        losses = []
        for step, (crops, _) in enumerate(loader, epoch * len(loader)):
            optimizer.param_groups[0]["lr"] = peak_lr * cosine_warmup_schedule(step, steps, 1, 0.001, steps // 10, 0.01)
            with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16):
                targets, outputs = teacher(crops[:2]), model(crops)  # the teacher sees only the two large views
            loss = criterion(targets, outputs)
            optimizer.zero_grad()
            loss.backward()
            student.head.cancel_last_layer_gradients(epoch)
            torch.nn.utils.clip_grad_norm_(student.parameters(), 3.0)
            optimizer.step()
            update_momentum(student, teacher, cosine_schedule(step, steps, 0.996, 1))
            losses.append(loss.detach())
        if loader.rank == 0:
            print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}", flush=True)
            torch.save(teacher.backbone.state_dict(), args.output / "backbone.tmp")
            (args.output / "backbone.tmp").replace(args.output / "backbone.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except ForAugError as error:
        sys.exit(f"error: {error}")
