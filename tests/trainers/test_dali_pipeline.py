import pytest

from tests.trainers.launch import python, run_together


@pytest.mark.slow
def test_the_example_runs_on_the_bundled_photos():
    printed = run_together([python("examples/dali_pipeline.py")])
    for epoch in range(2):
        assert f"epoch {epoch}: 6 images in batches of [3, 3, 224, 224] on cpu" in printed
