"""Ranks, devices and cores under each launcher. Only the machine is made up: its cores, GPUs and cgroups."""

import os
import subprocess

import pytest
import torch

from dali_foraug import ForAugLoader
from dali_foraug._support.environment import resources
from dali_foraug._support.environment.device import choose_device
from dali_foraug._support.environment.ranks import find_shard, launched_ranks
from dali_foraug.analysis.ranks import sum_over_ranks
from dali_foraug.errors import SetupError, UsageError

OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 4}
MPICH = {"PMI_RANK": 2, "PMI_SIZE": 4, "MPI_LOCALRANKID": 2, "MPI_LOCALNRANKS": 4}
FIRST_OF_EIGHT = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_TASKS_PER_NODE": 8}
SRUN_SHELL = FIRST_OF_EIGHT | {"SLURM_PTY_PORT": 40000, "PMI_RANK": 0, "PMI_SIZE": 8}


def array(own, first, last, count, step=1):
    values = {"ID": own, "MIN": first, "MAX": last, "COUNT": count, "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in values.items()}


@pytest.fixture
def launch(monkeypatch):
    for name in [
        name for name in os.environ if name.startswith(("SLURM_", "OMPI_", "MPI_", "LOCAL_", "RANK", "WORLD_"))
    ]:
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
        ({"RANK": -1, "WORLD_SIZE": 1}, None, (0, 1)),
        (OPEN_MPI, None, (2, 4)),
        (OPEN_MPI, (1, 2), (6, 8)),
        (OPEN_MPI | FIRST_OF_EIGHT, None, (2, 4)),
        (OPEN_MPI | {"WORLD_SIZE": 1}, None, (0, 1)),
        (MPICH, None, (2, 4)),
        (SRUN_SHELL, None, (0, 1)),
        (SRUN_SHELL, (1, 2), (1, 2)),
        (SRUN_SHELL | OPEN_MPI, None, (2, 4)),
        (SRUN_SHELL | {"SLURM_PROCID": 3}, None, (3, 8)),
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


def test_only_a_task_with_a_terminal_is_sruns_shell(launch):
    """An srun that is typed in that shell hands its variables on."""
    ends = os.openpty()
    for stdin, expected in (ends[1], (0, 1)), (subprocess.DEVNULL, (0, 8)):
        with subprocess.Popen(["sleep", "60"], stdin=stdin) as task:
            launch(SRUN_SHELL | {"SLURM_TASK_PID": task.pid})
            found = find_shard()
            task.kill()
        assert found == expected
    for end in ends:
        os.close(end)
    launch({"SLURM_TASK_PID": os.getpid()})  # srun --pty dali-foraug segment
    assert find_shard() == (0, 8)


ONE_BATCH = {"batch_size": 1, "epochs": 1, "decoder": "builtin", "device": "cpu"}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WORLD_SIZE": 2}, "WORLD_SIZE is 2 and RANK is not set"),
        ({"WORLD_SIZE": 8} | FIRST_OF_EIGHT, "WORLD_SIZE is 8 and RANK is not set"),
        ({"RANK": 1}, "WORLD_SIZE is not set and RANK is 1"),
        ({"RANK": 2, "WORLD_SIZE": 2}, "WORLD_SIZE is 2 and RANK is 2"),
        ({"RANK": -1, "WORLD_SIZE": 2}, "WORLD_SIZE is 2 and RANK is -1"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_variables_that_name_no_rank_are_refused(launch, seekable_pack, variables, message):
    launch(variables)
    with pytest.raises(UsageError, match=message):
        find_shard()
    loader = ForAugLoader(seekable_pack, **ONE_BATCH)
    assert loader.dataset.classes
    with pytest.raises(UsageError, match=f"{message}.*world_size=1"):
        next(iter(loader))
    for given in {"world_size": 1}, {"rank": 1, "world_size": 2}:
        with ForAugLoader(seekable_pack, **ONE_BATCH, **given) as loader:
            assert sum(1 for _ in loader) == len(loader.dataset) // given["world_size"]


def ids_from_reader(pack, **shard):
    from dali_foraug import fn
    from tests.fn.graphs import run

    steps = fn.steps_per_epoch(pack, batch_size=2, num_shards=shard.get("num_shards"))
    return [
        int(each)
        for (each,) in run(lambda: fn.reader(pack, epochs=1, outputs=["image_ids"], **shard), steps, batch_size=2)[0]
    ]


def test_the_reader_finds_its_shard_as_the_loader_finds_its_rank(launch, seekable_pack):
    whole = ids_from_reader(seekable_pack)
    with pytest.raises(UsageError, match="num_shards=2 is not this launch's 1"):
        ids_from_reader(seekable_pack, num_shards=2)
    for rank in 0, 1:
        launch({"RANK": rank, "WORLD_SIZE": 2})
        assert ids_from_reader(seekable_pack) == ids_from_reader(seekable_pack, num_shards=2) == whole[rank::2]
        assert ids_from_reader(seekable_pack, num_shards=1) == whole


def test_a_rank_that_is_given_goes_with_the_launchers_size(launch, seekable_pack):
    launch({"WORLD_SIZE": 2})
    assert ForAugLoader(seekable_pack, rank=0, **ONE_BATCH).world_size == 2


@pytest.mark.parametrize("variables", [OPEN_MPI, MPICH, FIRST_OF_EIGHT])
@pytest.mark.filterwarnings("error")
def test_tasks_without_a_group_need_a_world_size(launch, seekable_pack, variables):
    launch(variables)
    loader = ForAugLoader(seekable_pack, **ONE_BATCH)
    for use in loader.peek, iter(loader).__next__, ForAugLoader(seekable_pack, rank=0, **ONE_BATCH).peek:
        with pytest.raises(UsageError, match=r"each would serve the same batches.*world_size=1"):
            use()
    with pytest.raises(UsageError, match="num_shards=1"):
        ids_from_reader(seekable_pack)
    assert len(list(ForAugLoader(seekable_pack, world_size=1, **ONE_BATCH))) == 12
    assert len(ids_from_reader(seekable_pack, num_shards=1)) == 12
    with pytest.raises(UsageError, match=r"only its share of the images.*WORLD_SIZE=1"):
        sum_over_ranks(torch.ones(1))
    assert sum_over_ranks(torch.ones(1), counts_all=True) == 1
    launch({"WORLD_SIZE": 1})
    assert len(list(ForAugLoader(seekable_pack, **ONE_BATCH))) == 12
    assert sum_over_ranks(torch.ones(1)) == 1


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
        monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)

    return make


@pytest.mark.parametrize(
    ("variables", "gpus", "expected"),
    [
        ({}, 8, 0),
        ({"LOCAL_RANK": 5}, 8, 5),
        ({"SLURM_LOCALID": 3}, 8, 3),
        ({"SLURM_LOCALID": 3}, 1, 0),  # --gpus-per-task=1
        ({"SLURM_LOCALID": 0, "LOCAL_RANK": 6}, 8, 6),
        (MPICH, 8, 2),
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
        (MPICH, {"own_cores": 24}, 6),
        (SRUN_SHELL, {"own_cores": 8}, 8),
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
    assert resources.default_threads() == expected
