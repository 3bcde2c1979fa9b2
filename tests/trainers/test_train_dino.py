import math
import re

import pytest
import timm
import torch

from tests.trainers.launch import run_together, torchrun


@pytest.mark.slow
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu_dali)])
def test_two_ranks_train_on_the_bundled_photos(demo_pack, tmp_path, on_gpu):
    pytest.importorskip("lightly")
    ranks = min(torch.cuda.device_count(), 2) if on_gpu else 2  # NCCL wants a GPU for each
    options = "--model=test_vit --batch-size=3 --epochs=2 --out-dim=64 --lr=0.02 --original-prob=0.5"
    example = "examples/train_dino.py", demo_pack, "--output", tmp_path, *options.split()
    printed = run_together(torchrun(*example, ranks_per_node=ranks), on_gpu=on_gpu)
    losses = [float(loss) for loss in re.findall(r"epoch \d+: loss (\S+)", printed)]
    # DINO's loss does not fall in a few steps. It starts near that of a guess among the head's outputs.
    assert losses == pytest.approx([math.log(64)] * 2, abs=1.5)

    torch.manual_seed(0)
    backbone = timm.create_model("test_vit", num_classes=0)
    first = backbone.patch_embed.proj.weight.clone()
    backbone.load_state_dict(torch.load(tmp_path / "backbone.pt", map_location="cpu"))
    assert 0 < (backbone.patch_embed.proj.weight - first).abs().max() < 1e-3  # the teacher follows slowly
