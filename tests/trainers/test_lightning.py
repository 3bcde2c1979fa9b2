import os
import runpy
import sys
from unittest.mock import patch

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from packaging.version import Version

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import SetupError, UsageError
from dali_foraug.integrations.lightning import prepare
from tests.fn.drawn import IMAGES
from tests.trainers.launch import ROOT, python, run_together

BATCH, STEPS = 24, IMAGES["train"] // 24

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def loaders(pack, batch_size=BATCH):
    options = {"batch_size": batch_size, "device": "cpu"}
    return (
        ForAugLoader(pack, recipe=Recipe(image_size=8, mixup=0.8), epochs=3, **options),
        ForAugLoader(pack, split="val", recipe=Recipe.evaluation(image_size=8), **options),
    )


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3 * 8 * 8, 3)
        self.trained_on, self.validated = [], 0

    def training_step(self, batch):
        self.trained_on.append((self.current_epoch, *batch))
        return torch.nn.functional.cross_entropy(self.layer(batch[0].flatten(1)), batch[1])

    def validation_step(self, batch):
        self.validated += 0 if self.trainer.sanity_checking else len(batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01, momentum=0.9)


class Scheduled(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == 3 * STEPS  # which sets the loader up early
        return super().configure_optimizers()


def fit(pack, callbacks=(), checkpoint=None, module=Recorder, prepared=False, batch_size=BATCH, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks),
        **quiet,
        **options,
    )
    model, (train, val) = module(), loaders(pack, batch_size)
    with train, val:
        given = [prepare(trainer, each) if prepared else each for each in (train, val)]
        trainer.fit(model, *given, ckpt_path=checkpoint)
    return model


@pytest.fixture(scope="module")
def wanted(pack):
    with loaders(pack)[0] as train:
        return [(epoch, *batch) for epoch in range(3) for batch in train]


@pytest.fixture(scope="module")
def unbroken(pack, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    savers = [
        ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
        ModelCheckpoint(folder, "validated-{epoch}", every_n_epochs=2, save_on_train_epoch_end=False, save_top_k=-1),
    ]
    return fit(pack, savers), folder


def test_three_epochs_get_the_samples_of_a_plain_loop(unbroken, wanted):
    model, _ = unbroken
    torch.testing.assert_close(model.trained_on, wanted, rtol=0, atol=0)
    assert model.validated == 3 * IMAGES["val"]


@pytest.mark.parametrize(
    ("name", "steps_done"),
    [
        *((f"step={step}", step) for step in (1, STEPS - 1, STEPS, STEPS + 2, 2 * STEPS + 1)),
        ("epoch=0", STEPS),
        ("epoch=1", 2 * STEPS),
        ("validated-epoch=1", 2 * STEPS),
    ],
)
@pytest.mark.parametrize("options", [{}, {"module": Scheduled, "prepared": True}])
def test_resuming_serves_exactly_the_rest(pack, unbroken, wanted, name, steps_done, options):
    if name == f"step={STEPS}" and Version(lightning.__version__) < Version("2.5"):
        pytest.skip("with any loader, this Lightning adds a step when it resumes from an epoch's last one")
    model, folder = unbroken
    resumed = fit(pack, checkpoint=folder / f"{name}.ckpt", **options)
    torch.testing.assert_close(resumed.trained_on, wanted[steps_done:], rtol=0, atol=0)
    torch.testing.assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_the_batch_size_changes_only_between_epochs(pack, unbroken):
    options = {"prepared": True, "batch_size": BATCH // 2}
    with pytest.raises(UsageError, match="2 batches into an epoch that now has 8, and 4 are left"):
        fit(pack, checkpoint=unbroken[1] / f"step={STEPS + 2}.ckpt", **options)
    resumed = fit(pack, checkpoint=unbroken[1] / "epoch=1.ckpt", **options)
    assert [epoch for epoch, *_ in resumed.trained_on] == [2] * 8


def test_a_trainer_may_fit_again_after_a_shortened_epoch(pack, wanted):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer, model = lightning.Trainer(accelerator="cpu", limit_train_batches=2, **quiet), Recorder()
    with loaders(pack)[0] as train:
        for trainer.fit_loop.max_epochs in 1, 2:
            trainer.fit(model, prepare(trainer, train))
    torch.testing.assert_close(model.trained_on, wanted[:2] + wanted[STEPS : STEPS + 2], rtol=0, atol=0)


def test_shortened_epochs_still_move_on(pack, wanted):
    model = fit(pack, limit_train_batches=2)
    starts = [batch for step, batch in enumerate(wanted) if step % STEPS < 2]
    torch.testing.assert_close(model.trained_on, starts, rtol=0, atol=0)


@pytest.mark.parametrize("batches", [1, 2, STEPS])
def test_overfitting_repeats_the_first_batches(pack, wanted, batches):
    model = fit(pack, prepared=True, overfit_batches=batches)
    repeated = [(epoch, *batch) for epoch in range(3) for _, *batch in wanted[:batches]]
    torch.testing.assert_close(model.trained_on, repeated, rtol=0, atol=0)


def test_assignments_reach_the_loader_while_overfitting(pack):
    train = loaders(pack)[0]
    with prepare(lightning.Trainer(accelerator="cpu", logger=False, overfit_batches=2), train) as prepared:
        prepared.mixup_enabled = False
        with pytest.raises(AttributeError, match="assign to seed"):
            prepared.seed = 1
        assert not train.mixup_enabled and prepared.dataset is train.dataset


def test_a_lightning_that_keeps_no_loader_states_is_refused_at_once(pack, monkeypatch):
    trainer = lightning.Trainer(accelerator="cpu", logger=False)
    monkeypatch.setattr(lightning, "__version__", "2.1.4")
    with pytest.raises(SetupError, match=r"lightning 2\.1\.4 is too old.*lightning>=2\.2"):
        prepare(trainer, loaders(pack)[0])


@pytest.mark.slow
def test_the_example_shards_over_lightnings_own_ranks(pack, tmp_path):
    options = ["--model=test_resnet", "--image-size=32", "--batch-size=8", "--epochs=3", "--devices=2"]
    run_together([python("examples/train_lightning.py", pack, "--output", tmp_path, *options)])
    (path,) = tmp_path.rglob("*.ckpt")
    checkpoint = torch.load(path)
    assert checkpoint["global_step"] == 3 * (IMAGES["train"] // 16)
    assert checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"][0]["epoch"] == 3


def test_the_example_trains_in_float32_on_a_cpu(pack, tmp_path, monkeypatch):
    precisions = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(lightning.Trainer, "fit", lambda trainer, *_, **__: precisions.append(trainer.precision))
    monkeypatch.setattr(sys, "argv", ["example", str(pack), "--model=resnet10t", f"--output={tmp_path}"])
    with patch.dict(os.environ):  # seed_everything sets variables
        runpy.run_path(str(ROOT / "examples/train_lightning.py"), run_name="__main__")
    assert precisions == ["32-true"]
