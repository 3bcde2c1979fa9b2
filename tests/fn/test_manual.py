from tests.fn.drawn import IMAGES
from tests.fn.graphs import samples
from tests.fn.manual import run_blocks


def test_the_guides_blocks(pack):
    given = {"pack": pack, "rank": 0, "world_size": 1, "device": "cpu", "device_id": None, "batch_size": 16}
    settings = run_blocks("guides/dali-pipeline.md", "2. Choose", {})
    names = run_blocks("guides/dali-pipeline.md", "3. Replace", settings | given)
    assert [batch["images"].shape for (batch,) in names["train"]] == [(16, 3, 224, 224)] * (IMAGES["train"] // 16)
    assert names["labels"].tolist() == [2] * (IMAGES["val"] - 16)


def test_the_pairs_block(pack):
    graph = run_blocks("dali.md", "pairs", run_blocks("dali.md", "DALI operators", {}))["turned_objects"]
    images, labels = samples(graph(pack, batch_size=8, num_threads=2, device_id=None, seed=0), 2)
    assert {image.shape for image in images} == {(224, 224, 3)}
    assert {label.item() for label in labels} == {0, 1, 2}
