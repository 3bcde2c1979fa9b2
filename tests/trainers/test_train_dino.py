import math
import re

import pytest
import timm
import torch

from tests.trainers.launch import run_together, torchrun


@pytest.mark.slow
def test_two_ranks_train_on_the_bundled_photos(demo_pack, tmp_path):
    options = "--model=test_vit --batch-size=3 --epochs=2 --out-dim=64 --lr=0.02 --original-prob=0.5"
    printed = run_together(torchrun("examples/train_dino.py", demo_pack, "--output", tmp_path, *options.split()))
    losses = [float(loss) for loss in re.findall(r"epoch \d+: loss (\S+)", printed)]
    # DINO's loss does not fall in a few steps. It starts near that of a guess among the head's outputs.
    assert losses == pytest.approx([math.log(64)] * 2, abs=1.5)

    torch.manual_seed(0)
    backbone = timm.create_model("test_vit", num_classes=0)
    first = backbone.patch_embed.proj.weight.clone()
    backbone.load_state_dict(torch.load(tmp_path / "backbone.pt"))
    assert 0 < (backbone.patch_embed.proj.weight - first).abs().max() < 1e-3  # the teacher follows slowly
