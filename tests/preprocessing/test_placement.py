import pytest

from dali_foraug.errors import SetupError, UsageError
from dali_foraug.preprocessing.placement import find_device, find_shard


def array(own, first, last, count, step=1):
    values = {"ID": own, "MIN": first, "MAX": last, "COUNT": count, "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in values.items()}


@pytest.fixture
def launch(monkeypatch):
    return lambda variables: [monkeypatch.setenv(name, str(value)) for name, value in variables.items()]


@pytest.mark.parametrize(
    ("variables", "given", "expected"),
    [
        ({}, None, (0, 1)),
        ({"RANK": 3, "WORLD_SIZE": 8}, None, (3, 8)),
        (array(1, 1, 10, 10), None, (0, 10)),
        (array(8, 0, 8, 3, step=4), None, (2, 3)),
        (array(2, 0, 3, 4) | {"RANK": 1, "WORLD_SIZE": 2}, None, (6, 8)),
        (array(7, 3, 8, 3), (7, 16), (7, 16)),
        ({"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 4}, None, (2, 4)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 4}, None, (0, 1)),
        ({"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2, "RANK": 5, "WORLD_SIZE": 8}, None, (5, 8)),
    ],
)
def test_launchers(launch, variables, given, expected):
    launch(variables)
    assert find_shard(given) == expected


def test_shards_that_would_miss_photos_are_refused(launch):
    with pytest.raises(UsageError, match="count from 0"):
        find_shard((4, 4))
    launch(array(7, 3, 8, 3))
    with pytest.raises(UsageError, match=r"gaps.*--shard"):
        find_shard()


def test_devices_that_cannot_be_used():
    with pytest.raises(UsageError, match="Choose cpu, cuda"):
        find_device("gpu")
    with pytest.raises(SetupError, match="--device cpu"):
        find_device("cuda:99")
