"""Transforms, targets, views and set_recipe through the adapters, against loaders in a plain loop."""

from dataclasses import replace

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from timm.data import FastCollateMixup
from transformers import TrainerCallback, TrainingArguments

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.demo import ORIGINALS
from dali_foraug.errors import UsageError
from dali_foraug.integrations.accelerate import ForAugAccelerator
from dali_foraug.integrations.lightning import prepare
from dali_foraug.integrations.timm import create_dataset, create_loader
from dali_foraug.integrations.transformers import ForAugTrainer
from tests.fn.drawn import IMAGES
from tests.trainers.test_hugging_face import fresh_accelerate  # noqa: F401
from tests.trainers.test_scripts import loaders
from tests.trainers.test_timm import CPU, training_loader

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
BATCH, STEPS = 24, IMAGES["train"] // 24
TARGETS = np.random.default_rng(0).random((IMAGES["train"], 3), np.float32)
FIRST, LATER = ([Recipe(image_size=size), Recipe(image_size=8)] for size in (10, 12))


def assert_same(ours, wanted):
    torch.testing.assert_close(ours, wanted, rtol=0, atol=0)


@pytest.mark.parametrize("script", ["timm", "DeiT", "torchvision"])
def test_a_scripts_training_loader_gets_the_transform_and_the_targets(pack, script):
    def built(**options):
        return [training_loader(pack, **options)] if script == "timm" else loaders(script, pack, options, reprob=0)

    plain, changed = built(), built(transform=lambda images: images.flip(3), targets=np.full((len(TARGETS), 1), 7.0))
    images, targets = changed[0].peek()
    torch.testing.assert_close(images, plain[0].peek()[0].flip(3))
    assert targets.tolist() == [[7]] * len(images)
    assert_same([each.peek() for each in changed[1:]], [each.peek() for each in plain[1:]])


def test_what_a_script_cannot_do_with_them_is_refused(pack):
    for name, value in {"transform": abs, "targets": TARGETS}.items():
        with pytest.raises(UsageError, match=f"{name}= needs a pack"):
            create_loader(create_dataset("", str(ORIGINALS)), 16, 4, **CPU, **{name: value})
    with pytest.raises(UsageError, match="transform="):
        create_dataset("", pack).transform = abs
    with pytest.raises(UsageError, match=r"--smoothing .* with targets="):
        training_loader(pack, targets=TARGETS, collate_fn=FastCollateMixup())
    mixer = FastCollateMixup(label_smoothing=0, num_classes=2)
    assert training_loader(pack, targets=TARGETS[:, :2], collate_fn=mixer).peek()[1].shape == (4, 2)
    with pytest.raises(UsageError, match=r"--mixup 0\.8 with these targets="):
        loaders("DeiT", pack, {"targets": TARGETS[:, 0]}, mixup=0.8)
    assert loaders("DeiT", pack, {"targets": [2] * len(TARGETS)}, mixup=0.8)[0].peek()[1].tolist() == [2] * 16


def loader(pack, **options):
    defaults = {"views": FIRST, "targets": TARGETS, "transform": lambda images: images * torch.rand(())}
    outputs = {"pixel_values": "images", "labels": "labels"}
    return ForAugLoader(
        pack, batch_size=BATCH, epochs=3, device="cpu", decoder="builtin", outputs=outputs, **defaults | options
    )


@pytest.fixture(scope="module")
def wanted(pack):
    """Three epochs, with one call of set_recipe after the first."""
    with loader(pack) as plain:
        batches = list(plain)
        plain.set_recipe(LATER)
        return [*batches, *plain, *plain]


class Model(torch.nn.Linear):
    main_input_name = "pixel_values"

    def __init__(self):
        super().__init__(3, 3)
        self.trained_on = []

    def num_parameters(self, **_):
        return 1

    def floating_point_ops(self, inputs):  # which the Trainer of transformers 4 asks the model for
        return 6 * inputs["pixel_values"].numel()

    def forward(self, pixel_values, labels=None):
        self.trained_on.append({"pixel_values": pixel_values, "labels": labels})
        logits = super().forward(
            pixel_values[0].mean((2, 3)) if isinstance(pixel_values, list) else torch.ones(BATCH, 3)
        )
        return {"loss": logits.sum() * 0 + 100, "logits": logits}


def train_with_trainer(train, folder, later, checkpoint=None, **arguments):
    class Change(TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            if state.global_step == STEPS:
                train.set_recipe(later)

    saving = {"save_steps": 1, "save_only_model": True, "logging_steps": 1, "report_to": [], "disable_tqdm": True}
    args = TrainingArguments(folder, use_cpu=True, per_device_train_batch_size=BATCH, **saving, **arguments)
    trainer = ForAugTrainer(Model(), args, train_dataset=train, callbacks=[Change()])
    with train:
        trainer.train(checkpoint)
    return trainer


@pytest.mark.slow
def test_the_trainer_resumes_with_the_recipes_that_were_set(pack, tmp_path, wanted):
    trainer = train_with_trainer(loader(pack), tmp_path, LATER)
    assert_same(trainer.model.trained_on, wanted)
    assert trainer.state.total_flos == 6 * sum(view.numel() for batch in wanted for view in batch["pixel_values"])
    for done, next_step, arguments in [
        (1, 1, {}),
        (STEPS + 1, STEPS + 1, {}),
        (2 * STEPS, 2 * STEPS, {"restore_callback_states_from_checkpoint": True}),
        (2 * STEPS + 1, 2 * STEPS, {"ignore_data_skip": True}),
    ]:
        resumed = train_with_trainer(
            loader(pack), tmp_path / "again", LATER, f"{tmp_path}/checkpoint-{done}", **arguments
        )
        assert_same(resumed.model.trained_on, wanted[next_step:][: len(wanted) - done])


@pytest.mark.parametrize(("targets", "steps_with_own_loss"), [(None, STEPS), (TARGETS, 3 * STEPS)])
def test_the_trainers_loss_follows_soft_labels_and_leaves_targets_to_the_model(
    pack, tmp_path, targets, steps_with_own_loss
):
    train = loader(pack, views=None, recipe=FIRST[0], targets=targets)
    log = train_with_trainer(train, tmp_path, replace(FIRST[0], mixup=1.0), save_strategy="no").state.log_history
    is_own = [each["loss"] == 100 for each in log if "loss" in each]
    assert is_own == [step < steps_with_own_loss for step in range(3 * STEPS)]


def test_accelerate_gathers_a_value_for_each_sample_of_views_and_resumes(pack, tmp_path, wanted):
    accelerator = ForAugAccelerator(cpu=True)
    train, gathered = accelerator.prepare(loader(pack)), []
    for epoch in range(2):
        for batch in train:
            gathered.append(accelerator.gather_for_metrics(batch))
            if epoch == 0:
                train.set_recipe(LATER)
            if len(gathered) == 2:
                accelerator.save_state(tmp_path)
    assert_same(gathered, wanted[: 2 * STEPS])
    accelerator = ForAugAccelerator(cpu=True)
    train = accelerator.prepare(loader(pack))
    accelerator.load_state(tmp_path)
    assert_same([*train, *train, *train], wanted[2:])


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Model()

    def on_train_batch_start(self, *_):
        if self.current_epoch == 0:
            self.trainer.train_dataloader.set_recipe(LATER)

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(pack, checkpoint=None, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=3, enable_checkpointing="callbacks" in options, **quiet, **options
    )
    with loader(pack) as train:
        trainer.fit(module := Module(), prepare(trainer, train), ckpt_path=checkpoint)
    return module.model.trained_on


@pytest.mark.slow
def test_lightning_resumes_with_the_recipes_that_were_set(pack, tmp_path, wanted):
    savers = [
        ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
        ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1),
    ]
    assert_same(fit(pack, callbacks=savers), wanted)
    checkpoints = {f"step={step}": step for step in (1, STEPS + 1, 2 * STEPS + 1)}
    for name, done in (checkpoints | {"epoch=0": STEPS, "epoch=1": 2 * STEPS}).items():
        assert_same(fit(pack, tmp_path / f"{name}.ckpt"), wanted[done:])


def test_overfitting_follows_set_recipe(pack, wanted):
    later = list(loader(pack, views=LATER))[:2]
    assert_same(fit(pack, overfit_batches=2), [*wanted[:2], *later, *later])
