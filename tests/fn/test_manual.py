import pytest

from dali_foraug.demo import FORNET
from tests.fn.drawn import IMAGES
from tests.fn.graphs import needs_webp_alpha, samples
from tests.fn.manual import run_blocks


@pytest.fixture
def imports():
    return run_blocks("dali.md", "DALI operators", {})


@pytest.mark.filterwarnings("ignore:Please set `reader_name`")
def test_the_reader_blocks(pack):
    given = {"pack": pack, "rank": 0, "world_size": 1, "device": "cpu", "device_id": None, "batch_size": 16}
    settings = run_blocks("guides/dali-pipeline.md", "2. Choose", {})
    names = run_blocks("guides/dali-pipeline.md", "3. Replace", settings | given)
    assert [batch["images"].shape for (batch,) in names["train"]] == [(16, 3, 224, 224)] * (IMAGES["train"] // 16)
    assert names["labels"].tolist() == [2] * (IMAGES["val"] - 16)


@needs_webp_alpha
def test_the_recombine_block(imports):
    graph = run_blocks("dali.md", "recombine", imports | {"fornet": FORNET})["from_fornet"]
    images, labels = samples(graph(batch_size=6, num_threads=2, device_id=None, seed=0), 4)
    assert {image.shape for image in images} == {(224, 224, 3)}
    assert {label.item() for label in labels} == {0, 1, 2, 3}
