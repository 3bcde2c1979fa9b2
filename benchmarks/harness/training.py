"""The training step that `--model` runs on each loader's batches."""

from collections.abc import Callable

import torch

from dali_foraug._support.environment.device import has_bfloat16
from dali_foraug.errors import UsageError, require

from ..peers.workload import SIZE


def check_model(name: str) -> None:
    if not require("timm", "bench").is_model(name):
        raise UsageError(f"--model {name!r} is not one of timm's. See timm.list_models() for the names.")


def training_step(
    name: str, device: torch.device, classes: int
) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Forward, backward and AdamW, from random weights. It runs in bfloat16 on a GPU that has it."""
    timm = require("timm", "bench")
    config = timm.models.get_pretrained_cfg(name)
    size = {"img_size": SIZE} if config and config.fixed_input_size else {}
    model = timm.create_model(name, num_classes=classes, **size).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    in_bfloat16 = has_bfloat16(device)

    def step(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=in_bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step
