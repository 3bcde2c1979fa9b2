"""Ranks, devices and cores under each launcher. Only the machine is made up: its cores, GPUs and cgroups."""

import os

import pytest
import torch

from dali_foraug import ForAugLoader
from dali_foraug.environment import cgroups as cgroup_files
from dali_foraug.environment import cores
from dali_foraug.environment.device import choose_device
from dali_foraug.environment.ranks import launched_ranks
from dali_foraug.errors import SetupError, UsageError
from dali_foraug.preprocessing.runner import find_shard


def array(own, first, last, count, step=1):
    values = {"ID": own, "MIN": first, "MAX": last, "COUNT": count, "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in values.items()}


@pytest.fixture
def launch(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "OMPI_", "LOCAL_", "RANK", "WORLD_"))]:
        monkeypatch.delenv(name)
    return lambda variables: [monkeypatch.setenv(name, str(value)) for name, value in variables.items()]


@pytest.mark.parametrize(
    ("variables", "given", "expected"),
    [
        ({}, None, (0, 1)),
        ({"RANK": 3, "WORLD_SIZE": 8}, None, (3, 8)),
        (array(1, 1, 10, 10), None, (0, 10)),
        (array(8, 0, 8, 3, step=4), None, (2, 3)),
        (array(2, 0, 3, 4) | {"RANK": 1, "WORLD_SIZE": 2}, None, (5, 8)),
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


def test_a_variable_that_is_no_number_is_named(launch):
    launch({"RANK": "first", "WORLD_SIZE": 2})
    with pytest.raises(UsageError, match="RANK is 'first'"):
        launched_ranks()


def test_sruns_tasks_are_separate_runs_until_they_form_a_group(launch):
    launch({"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 4})
    assert launched_ranks() == (0, 1)


def test_devices_that_cannot_be_used():
    with pytest.raises(UsageError, match="'cpu', 'cuda'"):
        choose_device("gpu")
    with pytest.raises(SetupError, match="choose the CPU"):
        choose_device("cuda:99")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def make(own_cores=128, parents_cores=None, gpus=0, cgroups="0::/\n", files=()):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range((pid and parents_cores) or own_cores)))
        for name, answer in {"is_available": gpus > 0, "device_count": gpus, "is_initialized": False}.items():
            monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
        for name, text in {"own": cgroups, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(cgroup_files, "OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(cgroup_files, "CGROUP_ROOT", tmp_path)

    return make


@pytest.mark.parametrize(
    ("variables", "gpus", "expected"),
    [
        ({}, 8, 0),
        ({"LOCAL_RANK": 5}, 8, 5),
        ({"SLURM_LOCALID": 3}, 8, 3),
        ({"SLURM_LOCALID": 3}, 1, 0),  # --gpus-per-task=1
        ({"SLURM_LOCALID": 0, "LOCAL_RANK": 6}, 8, 6),
        ({"SLURM_LOCALID": 0, "OMPI_COMM_WORLD_LOCAL_RANK": 2}, 8, 2),
    ],
)
def test_each_rank_takes_its_own_gpu(launch, machine, variables, gpus, expected):
    launch(variables)
    machine(gpus=gpus)
    assert choose_device(None) == choose_device("cuda") == torch.device("cuda", expected)


def test_a_loader_leaves_gpu_0_only_as_one_of_several_ranks(launch, machine, seekable_pack):
    launch({"SLURM_LOCALID": 2})
    machine(gpus=4)
    options = {"batch_size": 2, "epochs": 1, "decoder": "builtin"}
    assert ForAugLoader(seekable_pack, **options).device.index == 0
    assert ForAugLoader(seekable_pack, rank=2, world_size=4, **options).device.index == 2
    launch({"RANK": 2, "WORLD_SIZE": 4})
    assert ForAugLoader(seekable_pack, **options).device.index == 2


TORCHRUN = {"RANK": 1, "WORLD_SIZE": 16, "LOCAL_WORLD_SIZE": 8}
SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2)", "SLURM_CPUS_ON_NODE": 64}
BATCH = {"SLURM_NTASKS_PER_NODE": 8, "SLURM_CPUS_PER_TASK": 8}


@pytest.mark.parametrize(
    ("variables", "options", "expected"),
    [
        ({}, {"own_cores": 4}, 4),
        ({}, {}, 16),
        (TORCHRUN, {"own_cores": 64}, 8),
        (TORCHRUN, {"own_cores": 4}, 1),
        (TORCHRUN, {"own_cores": 32, "parents_cores": 96}, 12),  # each bound to its GPU's NUMA node
        ({"RANK": 1, "WORLD_SIZE": 16}, {"own_cores": 40, "gpus": 4}, 10),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, {"own_cores": 6, "parents_cores": 24}, 6),
        (SRUN, {"own_cores": 8}, 8),
        (SRUN, {"own_cores": 64}, 8),  # --cpu-bind=none
        (SRUN | TORCHRUN, {"own_cores": 8}, 8),  # a script that sets torchrun's variables from SLURM's
        (SRUN | TORCHRUN | {"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, {"own_cores": 64}, 8),  # srun torchrun
        (SRUN | {"SLURM_STEP_TASKS_PER_NODE": "8(x2),5", "SLURM_NODEID": 2}, {"own_cores": 64}, 12),
        (BATCH | {"RANK": 1, "WORLD_SIZE": 8}, {"own_cores": 8}, 8),
        (BATCH, {"own_cores": 64}, 16),  # the batch script itself
        ({}, {"files": {"cpu.max": "400000 100000\n"}}, 4),
        ({}, {"files": {"cpu.max": "50000 100000\n"}}, 1),
        ({}, {"own_cores": 3, "files": {"cpu.max": "max 100000\n"}}, 3),
        (TORCHRUN, {"files": {"cpu.max": "2400000 100000\n"}}, 3),
        ({}, {"cgroups": "0::/pod/job\n", "files": {"pod/cpu.max": "25 10", "pod/job/cpu.max": "90 10"}}, 3),
        *(
            ({}, {"cgroups": "5:cpuset:/a\n4:cpu,cpuacct:/docker/1\n", "files": files}, expected)
            for quota, expected in (("600000\n", 6), ("-1\n", 16))
            for files in [{"cpu/cpu.cfs_quota_us": quota, "cpu/cpu.cfs_period_us": "100000\n"}]
        ),
    ],
)
def test_the_loaders_threads(launch, machine, variables, options, expected):
    launch(variables)
    machine(**options)
    assert cores.default_threads() == expected
