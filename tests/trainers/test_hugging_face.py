import copy
import math

import accelerate
import pytest
import torch
from transformers import PretrainedConfig, TrainingArguments

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import SetupError, UsageError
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
        for skipped in 0, 3, 11:
            rest = accelerator.skip_first_batches(data, skipped)
            updates.append(len(rest))
            for _ in rest:
                with accelerator.accumulate(model):
                    updates.append(accelerator.sync_gradients)
        return updates

    assert run(loader(pack)) == run(torch.utils.data.DataLoader(range(99), batch_size=8, drop_last=True))
    assert list(ForAugAccelerator(cpu=True).prepare(loader(pack)).from_batch(12)) == []


def test_a_prepared_loader_passes_settings_on_and_refuses_what_it_cannot_do(pack):
    prepared = ForAugAccelerator(cpu=True).prepare(inner := loader(pack))
    prepared._note = 12
    with pytest.raises(AttributeError, match="assign to epochs"):
        prepared.epochs = 5
    assert inner._note == 12
    with pytest.raises(UsageError, match="split_batches"):
        ForAugAccelerator(cpu=True, dataloader_config=accelerate.DataLoaderConfiguration(split_batches=True)).prepare(
            inner
        )


def test_a_prepared_loader_can_be_copied_prepared_again_and_closed_by_with(pack):
    accelerator = ForAugAccelerator(cpu=True)
    with accelerator.prepare(loader(pack)) as prepared:
        assert accelerator.prepare(prepared) is accelerator.prepare_data_loader(prepared) is prepared
        rest = copy.copy(accelerator.skip_first_batches(prepared, 9))
        torch.testing.assert_close(list(rest), list(loader(pack))[9:], rtol=0, atol=0)
        with pytest.raises(TypeError, match="state_dict"):
            copy.deepcopy(prepared)
    with pytest.raises(UsageError, match="closed"):
        prepared.peek()


def test_batches_stay_on_the_loaders_device_without_device_placement(pack):
    placing, leaving = ForAugAccelerator(cpu=True), ForAugAccelerator(cpu=True, device_placement=False)
    placing.state.device = leaving.state.device = torch.device("meta")
    prepared = [*placing.prepare(loader(pack), loader(pack), device_placement=[True, False])]
    prepared += [placing.prepare(loader(pack)), leaving.prepare(loader(pack)).from_batch(1)]
    assert [next(iter(each))["labels"].device.type for each in prepared] == ["meta", "cpu", "meta", "cpu"]


class Recorder(torch.nn.Linear):
    def __init__(self):
        super().__init__(3 * 8 * 8, 3)
        self.trained_on = []

    def forward(self, pixel_values, labels=None):
        self.trained_on.append(pixel_values)
        return {"logits": super().forward(pixel_values.flatten(1))}


@pytest.mark.parametrize(("epochs", "steps_done"), [(0.5, 2), (1.5, 12), (1.5, 13)])
def test_the_trainer_resumes_with_the_next_batch_also_in_part_of_an_epoch(pack, tmp_path, epochs, steps_done):
    def trained_on(checkpoint=None):
        saving = {"save_steps": steps_done, "save_only_model": True}  # transformers loads no optimizer before torch 2.6
        args = TrainingArguments(tmp_path, use_cpu=True, num_train_epochs=epochs, report_to=[], **saving)
        with loader(pack) as train:
            ForAugTrainer(model := Recorder(), args, train_dataset=train).train(checkpoint)
        return model.trained_on

    with loader(pack) as plain:
        wanted = [batch["pixel_values"] for _ in range(2) for batch in plain][: math.ceil(epochs * len(plain))]
    torch.testing.assert_close(trained_on(), wanted, rtol=0, atol=0)
    torch.testing.assert_close(trained_on(f"{tmp_path}/checkpoint-{steps_done}"), wanted[steps_done:], rtol=0, atol=0)


def test_the_trainer_resumes_only_where_its_updates_count_the_same_samples(pack, tmp_path):
    def trained_on(checkpoint=None, batch_size=8, seed=0, **arguments):
        arguments |= {"per_device_train_batch_size": batch_size, "save_steps": 2, "save_only_model": True}
        args = TrainingArguments(tmp_path, use_cpu=True, max_steps=3, report_to=[], **arguments)
        with loader(pack, batch_size=batch_size, seed=seed) as train:
            ForAugTrainer(model := Recorder(), args, train_dataset=train).train(checkpoint)
        return torch.cat(model.trained_on)

    whole, checkpoint = trained_on(), f"{tmp_path}/checkpoint-2"
    assert torch.equal(trained_on(checkpoint, 4, gradient_accumulation_steps=2), whole[16:])
    with pytest.raises(UsageError, match=r"had 8 samples and these have 4.*ignore_data_skip"):
        trained_on(checkpoint, 4)
    with pytest.raises(UsageError, match="saved with seed=0"):
        trained_on(checkpoint, seed=1)
    assert torch.equal(trained_on(checkpoint, 4, ignore_data_skip=True), whole[:4])


def test_an_old_version_is_refused_when_the_adapter_is_built(monkeypatch):
    monkeypatch.setattr("dali_foraug.integrations.transformers.transformers.__version__", "4.9.2")
    with pytest.raises(SetupError, match=r"transformers 4\.9\.2 is too old.*transformers>=4\.57"):
        ForAugTrainer(Recorder())
    monkeypatch.setattr(accelerate, "__version__", "1.2.1.dev0")
    with pytest.raises(SetupError, match=r"accelerate 1\.2\.1\.dev0 is too old.*accelerate>=1\.3"):
        ForAugAccelerator(cpu=True)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"per_device_train_batch_size": 4}, {}, "batch_size=8, and per_device_train_batch_size gives 4"),
        ({"auto_find_batch_size": True}, {}, "auto_find_batch_size=True"),
        ({"train_sampling_strategy": "sequential"}, {}, "train_sampling_strategy='sequential'"),
        ({"group_by_length": True}, {}, "group_by_length=True"),
        ({"data_seed": 1}, {"seed": 2}, "data_seed=1.*give 2"),
        ({"label_smoothing_factor": 0.1}, {}, "label_smoothing_factor"),
        ({"dataloader_drop_last": True}, {"drop_last": False}, "drop_last=True"),
        ({}, {"outputs": ("images", "labels")}, "dict batches"),
    ],
)
def test_the_trainer_refuses_arguments_for_other_batches(pack, tmp_path, arguments, options, message):
    if not all(hasattr(TrainingArguments, name) for name in arguments):
        pytest.skip("this transformers has no such argument")
    args = TrainingArguments(tmp_path, use_cpu=True, **arguments)
    model = torch.nn.Linear(1, 1)
    model.config = PretrainedConfig()
    with pytest.raises(UsageError, match=message):
        ForAugTrainer(model, args, train_dataset=loader(pack, **options)).train()
