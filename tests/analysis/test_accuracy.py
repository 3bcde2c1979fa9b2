import pytest
import torch
import torch.distributed as dist

from dali_foraug.analysis import ClassAccuracy
from dali_foraug.analysis.effects.runs import read_runs
from dali_foraug.errors import UsageError

CLASSES = ["cat", "=dog", "007", "unseen"]


def batch():
    generator = torch.Generator().manual_seed(0)
    return torch.rand(101, 4, generator=generator), torch.randint(3, (101,), generator=generator)


def expected():
    scores, labels = batch()
    return {name: (scores[labels == i].argmax(1) == i).double().mean().item() for i, name in enumerate(CLASSES[:3])}


def test_counts_over_batches_and_appends_runs(tmp_path):
    scores, labels = batch()
    accuracy = ClassAccuracy(CLASSES)
    with torch.inference_mode():
        accuracy.reset()
        accuracy.update(scores[:7], labels[:7])
    accuracy.update(scores[7:].argmax(1), labels[7:])
    assert accuracy.compute() == expected()
    assert accuracy.overall() == (scores.argmax(1) == labels).sum().item() / 101

    path = tmp_path / "new" / "runs.csv"
    accuracy.append_to(path, run=0)
    accuracy.append_to(path, run="seed 1")
    assert read_runs(path)[0].accuracies == {name: [value, value] for name, value in expected().items()}
    accuracy.append_to(path, run=0)
    with pytest.raises(UsageError, match="line 8: run '0' has class 'cat' on line 2 too"):
        read_runs(path)


def test_refuses_what_it_cannot_count():
    accuracy = ClassAccuracy(CLASSES)
    with pytest.raises(UsageError, match="no images"):
        accuracy.compute()
    with pytest.raises(UsageError, match="without mixup"):
        accuracy.update(torch.rand(2, 4), torch.rand(2, 4))
    with pytest.raises(UsageError, match="N×classes scores"):
        accuracy.update(torch.rand(2, 1), torch.tensor([0, 1]))
    accuracy.update(torch.rand(3, 4), torch.tensor([0, 4, -1]))
    with pytest.raises(UsageError, match="2 labels were outside 0 to 3"):
        accuracy.compute()


def count_on_rank(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=3)
    scores, labels = batch()
    accuracy = ClassAccuracy(CLASSES)
    if share := [slice(0, 90), slice(90, None), None][rank]:
        accuracy.update(scores[share], labels[share])
    assert accuracy.compute() == accuracy.compute() == expected()
    accuracy.append_to(folder / "runs.csv", run=0)
    dist.destroy_process_group()


@pytest.mark.slow
def test_exact_over_ranks_with_uneven_shares(tmp_path):
    torch.multiprocessing.start_processes(count_on_rank, (tmp_path,), nprocs=3, start_method="spawn")
    assert read_runs(tmp_path / "runs.csv")[0].accuracies == {name: [value] for name, value in expected().items()}


def test_a_fault_does_not_cost_this_run(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("run,class,accuracy\n0,cat,\n")
    accuracy = ClassAccuracy(["cat"])
    accuracy.update(torch.tensor([0]), torch.tensor([0]))
    for run in 1, "":
        accuracy.append_to(path, run)
    assert path.read_text().splitlines()[2:] == ['"1","cat",1.0', '"","cat",1.0']

    path.write_text("another,table\n")
    for unusable in path, path / "runs.csv":
        with pytest.raises(UsageError, match=r"Its accuracies are \{'cat': 1.0\}"):
            accuracy.append_to(unusable, run=1)
    assert path.read_text() == "another,table\n"
