import json
import os
from itertools import chain

import pytest

from tests.fn.drawn import IMAGES
from tests.trainers.launch import python, run_together, torchrun
from tests.trainers.recording_rank import fingerprints, loader_of

pytestmark = pytest.mark.slow

RANK = "tests/trainers/recording_rank.py"


def records_in(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def served(records, split):
    return [sample for record in records for batch in record[split] for sample in batch]


def served_by_one_process(pack, split):
    with loader_of(pack, 16, split) as loader:
        return list(chain.from_iterable(map(fingerprints, loader)))


@pytest.fixture(scope="module")
def two_under_torchrun(pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    run_together(torchrun(RANK, pack, folder, "--batch-size=5", "--steps=5"))
    return records_in(folder)


@pytest.fixture(scope="module")
def three_without_torchrun(pack, two_under_torchrun, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    command = python(RANK, pack, folder, "--batch-size=4", "--state", json.dumps(two_under_torchrun[0]["state"]))
    groups = [{"init_method": (folder / "store").as_uri(), "rank": rank, "world_size": 3} for rank in range(3)]
    run_together([[*command, "--group", json.dumps(group)] for group in groups])
    return records_in(folder)


def test_two_ranks_state_on_three_serves_the_rest_of_the_epoch_once(pack, two_under_torchrun, three_without_torchrun):
    before, after = served(two_under_torchrun, "train"), served(three_without_torchrun, "train")
    wanted = served_by_one_process(pack, "train")
    assert sorted(image_id for image_id, _ in before + after) == list(range(IMAGES["train"]))
    assert sorted(before) == sorted(wanted[:50]) and sorted(after) == sorted(wanted[50:])
    assert [record["state"]["epoch"] for record in three_without_torchrun] == [1, 1, 1]


@pytest.mark.parametrize(("launch", "ranks"), [("two_under_torchrun", 2), ("three_without_torchrun", 3)])
def test_ranks_keep_in_step_and_share_the_cores(request, pack, launch, ranks):
    records = request.getfixturevalue(launch)
    assert len(records) == ranks
    assert sorted(served(records, "val")) == served_by_one_process(pack, "val")
    for record in records:
        assert record["state"] == records[0]["state"]
        assert len(record["train"]) == len(records[0]["train"]) and all(record["train"])
        assert len(record["val"]) == record["val_length"] == records[0]["val_length"] and all(record["val"])
        assert record["threads"] == max(len(os.sched_getaffinity(0)) // ranks, 1)


def test_ranks_that_differ_are_refused_and_tensor_parallel_peers_get_one_batch(pack, tmp_path):
    run_together([python("-m", "tests.trainers.four_ranks", pack, tmp_path)])
    assert len(list(tmp_path.glob("passed-*"))) == 4
