import accelerate
import pytest
import torch
from transformers import PretrainedConfig, TrainingArguments

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError
from dali_foraug.integrations.accelerate import ForAugAccelerator
from dali_foraug.integrations.transformers import ForAugTrainer
from tests.trainers.launch import run_together, torchrun


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


def loader(pack, **options):
    defaults = {"batch_size": 8, "outputs": {"pixel_values": "images", "labels": "labels"}, "decoder": "builtin"}
    recipe = Recipe(image_size=8, label_smoothing=0.1)
    return ForAugLoader(pack, recipe=recipe, epochs=3, device="cpu", **defaults | options)


@pytest.mark.slow
def test_the_trainer_accelerate_and_fabric_on_two_ranks(pack, tmp_path):
    run_together(torchrun("-m", "tests.trainers.two_ranks", pack, tmp_path))
    assert len(list(tmp_path.glob("passed-*"))) == 2


def test_accumulating_and_skipping_are_as_with_a_dataloader(pack):
    def run(data):
        accelerator = ForAugAccelerator(cpu=True, gradient_accumulation_steps=5)
        model, data = accelerator.prepare(torch.nn.Linear(1, 1), data)
        updates = []
        for skipped in 0, 3, 11, 12:
            rest = accelerator.skip_first_batches(data, skipped)
            updates.append(len(rest))
            for _ in rest:
                with accelerator.accumulate(model):
                    updates.append(accelerator.sync_gradients)
        return updates

    assert run(loader(pack)) == run(torch.utils.data.DataLoader(range(99), batch_size=8, drop_last=True))


def test_a_prepared_loader_passes_settings_on_and_refuses_what_it_cannot_do(pack):
    prepared = ForAugAccelerator(cpu=True).prepare(inner := loader(pack))
    prepared.mixup_enabled = True
    assert inner.mixup_enabled
    with pytest.raises(UsageError, match="split_batches"):
        ForAugAccelerator(cpu=True, dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True)).prepare(
            inner
        )


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"per_device_train_batch_size": 4}, {}, "batch_size=8, and per_device_train_batch_size gives 4"),
        ({"auto_find_batch_size": True}, {}, "auto_find_batch_size=True"),
        ({"train_sampling_strategy": "sequential"}, {}, "train_sampling_strategy='sequential'"),
        ({"data_seed": 1}, {"seed": 2}, "data_seed=1.*give 2"),
        ({"label_smoothing_factor": 0.1}, {}, "label_smoothing_factor"),
        ({"dataloader_drop_last": True}, {"drop_last": False}, "drop_last=True"),
        ({}, {"outputs": ("images", "labels")}, "dict batches"),
    ],
)
def test_the_trainer_refuses_arguments_for_other_batches(pack, tmp_path, arguments, options, message):
    args = TrainingArguments(tmp_path, use_cpu=True, **arguments)
    model = torch.nn.Linear(1, 1)
    model.config = PretrainedConfig()
    with pytest.raises(UsageError, match=message):
        ForAugTrainer(model, args, train_dataset=loader(pack, **options)).train()
