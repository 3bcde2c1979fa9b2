import re

import pytest
import torch

from tests.fn.drawn import IMAGES
from tests.trainers.launch import python, run_together, torchrun

EXAMPLE, STEPS = "examples/dali_pipeline.py", IMAGES["train"] // 16
SMALL = ["--model=shufflenet_v2_x0_5", "--image-size=32", "--epochs=3"]


@pytest.mark.slow
def test_the_example_runs_on_the_bundled_photos():
    printed = run_together([python(EXAMPLE, *SMALL)])
    assert re.findall(r"epoch (\d): 2 steps, and then \d of 4 ", printed) == ["0", "1", "2"]


@pytest.mark.slow
def test_its_stock_pipeline_has_the_same_epochs(pack):
    printed = run_together(torchrun(EXAMPLE, "--before", pack.parent / "originals", "--batch-size=8", *SMALL))
    assert re.findall(rf"epoch (\d): {STEPS} steps, and then \d+ of {IMAGES['val']} ", printed) == ["0", "1", "2"]


@pytest.mark.slow
@pytest.mark.hardware("DALI's own kernels")
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu_dali)])
def test_killed_in_mid_epoch_and_resumed_it_serves_each_image_as_an_unbroken_run_does(pack, tmp_path, on_gpu):
    ranks = min(torch.cuda.device_count(), 2) if on_gpu else 2  # NCCL wants a GPU for each

    def served(name, output, *killer):
        """Each rank's batches."""
        (notes := tmp_path / name).mkdir()
        example = [
            EXAMPLE,
            pack,
            "--output",
            tmp_path / output,
            f"--batch-size={16 // ranks}",
            "--save-every=2",
            *SMALL,
        ]
        commands = torchrun("tests/trainers/noting_batches.py", notes, *killer, *example, ranks_per_node=ranks)
        assert f"of {IMAGES['val']} validation images" in run_together(commands, succeeds=not killer, on_gpu=on_gpu)
        return [(notes / str(rank)).read_text().splitlines() for rank in range(ranks)]

    unbroken = served("all", "unbroken")
    killed = served("first", "broken", "tests/trainers/killed.py", STEPS + 3)
    resumed = served("rest", "broken")
    for rank in range(ranks):
        assert len(set(unbroken[rank])) == 3 * STEPS
        assert killed[rank][: STEPS + 2] + resumed[rank] == unbroken[rank]
    if not on_gpu:  # where the convolutions are not repeatable
        first, second = (torch.load(tmp_path / output / "checkpoint.pt")["model"] for output in ("unbroken", "broken"))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
