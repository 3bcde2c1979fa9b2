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
def test_killed_in_mid_epoch_and_resumed_it_serves_each_image_as_an_unbroken_run_does(pack, tmp_path):
    def served(name, output, *killer):
        """Each rank's batches."""
        (notes := tmp_path / name).mkdir()
        example = [EXAMPLE, pack, "--output", tmp_path / output, "--batch-size=8", "--save-every=2", *SMALL]
        printed = run_together(
            torchrun("tests/trainers/noting_batches.py", notes, *killer, *example), succeeds=not killer
        )
        assert f"of {IMAGES['val']} validation images" in printed
        return [(notes / rank).read_text().splitlines() for rank in "01"]

    unbroken = served("all", "unbroken")
    killed = served("first", "broken", "tests/trainers/killed.py", STEPS + 3)
    resumed = served("rest", "broken")
    for rank in range(2):
        assert len(set(unbroken[rank])) == 3 * STEPS
        assert killed[rank][: STEPS + 2] + resumed[rank] == unbroken[rank]
    first, second = (torch.load(tmp_path / output / "checkpoint.pt")["model"] for output in ("unbroken", "broken"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
