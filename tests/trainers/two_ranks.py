"""two_ranks.py PACK FOLDER, under torchrun: the real Trainer, Accelerate and Fabric against plain loops.

They share one launch, since starting it takes longer than they do.
"""

import json
import runpy
import sys
from pathlib import Path
from unittest.mock import patch

import accelerate
import numpy as np
import pytest
import timm.data
import torch
import transformers
from torch.nn.functional import cross_entropy

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError
from dali_foraug.integrations import timm as foraug_timm
from dali_foraug.integrations.accelerate import ForAugAccelerator
from dali_foraug.integrations.lightning import ForAugFabric
from dali_foraug.integrations.transformers import ForAugTrainer
from dali_foraug.loader.maker import BatchMaker
from tests.fn.drawn import IMAGES
from tests.fn.manual import run_blocks

PACK, FOLDER = sys.argv[1], Path(sys.argv[2])
BATCH, STEPS, ACCUMULATED, EPOCHS = 7, 7, 3, 2  # so each epoch ends with an update of one batch
UPDATE_ENDS = (2, 5, 6)
NAMED = {"pixel_values": "images", "labels": "labels"}
COMMON = {"device": "cpu", "decoder": "builtin", "num_threads": 1}


def train_loader(**options):
    recipe = Recipe(image_size=16, mixup=0.8)
    return ForAugLoader(PACK, batch_size=BATCH, recipe=recipe, epochs=EPOCHS, **COMMON, **options)


def val_loader(batch_size=5, **options):
    """On two ranks its 21 images come as 5 + 5, 5 + 4 and 1 + 1."""
    recipe = Recipe.evaluation(image_size=16)
    return ForAugLoader(PACK, split="val", batch_size=batch_size, recipe=recipe, **COMMON, **options)


def vit():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.ViTConfig(image_size=16, patch_size=8, num_labels=3, **sizes)
    return transformers.ViTForImageClassification(config)


def linear():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 3))


@patch("dali_foraug._engine.feed.peers.group_ranks", lambda: None)
def trained_plainly(model, logits_of, divisor):
    """In one process, on both ranks' batches. `divisor` takes the number of batches in an update."""
    optimizer, loaders = torch.optim.SGD(model.parameters(), 0.05), [train_loader(rank=r, world_size=2) for r in (0, 1)]
    for _ in range(EPOCHS):
        losses = []
        for step, batches in enumerate(zip(*loaders, strict=True)):
            losses.append(sum(cross_entropy(logits_of(model(images)), labels) for images, labels in batches) / 2)
            if step in UPDATE_ENDS:
                (sum(losses) / divisor(len(losses))).backward()
                optimizer.step()
                optimizer.zero_grad()
                losses = []
    return model.state_dict()


def record_decoding():
    """The cursors of the steps that are rendered from now on."""
    cursors, make = [], BatchMaker.make

    def recording(self, backend, step, *args, **kwargs):
        if len(step.labels) == BATCH:
            cursors.append(step.cursor)
        return make(self, backend, step, *args, **kwargs)

    BatchMaker.make = recording
    return cursors


def check_trainer():
    def run(checkpoint=None):
        args = transformers.TrainingArguments(
            FOLDER / ("resumed" if checkpoint else "trainer"),
            use_cpu=True,
            per_device_train_batch_size=BATCH,
            per_device_eval_batch_size=5,
            gradient_accumulation_steps=ACCUMULATED,
            num_train_epochs=EPOCHS,
            optim="sgd",
            learning_rate=0.05,
            lr_scheduler_type="constant",
            max_grad_norm=0,
            eval_strategy="steps",
            eval_steps=2,
            save_steps=1,
            disable_tqdm=True,
        )
        with train_loader(outputs=NAMED) as train:
            model = transformers.ViTForImageClassification.from_pretrained(checkpoint) if checkpoint else vit()
            trainer = ForAugTrainer(model, args, train_dataset=train, eval_dataset={"val": val_loader(outputs=NAMED)})
            trainer.train(checkpoint)
        torch.distributed.barrier()
        return trainer

    trainer = run()
    weights = trainer.model.state_dict()
    torch.testing.assert_close(weights, trained_plainly(vit(), lambda output: output.logits, lambda batches: batches))

    images, labels = next(iter(val_loader(IMAGES["val"], world_size=1)))
    logits = trainer.model.eval()(images).logits.detach()
    predicted = trainer.predict(val_loader(outputs=NAMED))
    np.testing.assert_allclose(predicted.predictions, logits, atol=1e-6)
    assert predicted.label_ids.tolist() == labels.tolist()
    np.testing.assert_allclose(trainer.evaluate()["eval_val_loss"], cross_entropy(logits, labels), rtol=1e-6)

    for updates, (epoch, batches) in {2: (0, 6), 3: (1, 0), 4: (1, 3)}.items():
        decoded = record_decoding()
        resumed = run(str(FOLDER / "trainer" / f"checkpoint-{updates}"))
        torch.testing.assert_close(resumed.model.state_dict(), weights, rtol=0, atol=0)
        assert min(decoded) == (epoch, batches * 2 * BATCH)


def check_accelerate():
    def run(resume=False, skipped=0):
        accelerator = ForAugAccelerator(cpu=True, gradient_accumulation_steps=ACCUMULATED)
        model, loader = linear(), train_loader()
        model, optimizer, train = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.05), loader)
        if resume:
            accelerator.load_state(FOLDER / "accelerate")
        for epoch in range(train.epoch, EPOCHS):
            for step, (images, labels) in enumerate(
                accelerator.skip_first_batches(train, skipped) if skipped else train
            ):
                with accelerator.accumulate(model):
                    accelerator.backward(cross_entropy(model(images), labels))
                    optimizer.step()
                    optimizer.zero_grad()
                if (epoch, step, resume) == (1, 2, False):
                    accelerator.save_state(FOLDER / "accelerate")
        loader.close()
        return accelerator, accelerator.unwrap_model(model).state_dict()

    accelerator, weights = run()
    torch.testing.assert_close(weights, trained_plainly(linear(), lambda output: output, lambda _: ACCUMULATED))
    for skipped in 0, 3:
        decoded = record_decoding()
        torch.testing.assert_close(run(True, skipped)[1], weights, rtol=0, atol=0)
        assert min(decoded) == (1, 3 * 2 * BATCH)

    val, tensors, objects = accelerator.prepare(val_loader(outputs=("image_ids",))), [], []
    for (ids,) in val:
        tensors += accelerator.gather_for_metrics({"ids": ids})["ids"].tolist()
        objects += accelerator.gather_for_metrics(ids.tolist())
    assert tensors == objects == list(range(IMAGES["val"]))
    assert [accelerator.gather_for_metrics(ids).tolist() for (ids,) in val.from_batch(2)] == [[19, 20]]
    assert sorted(accelerator.gather_for_metrics(torch.cat([ids for (ids,) in val])).tolist()) == tensors


def check_accelerates_schedule():
    def rates(steps, **options):
        accelerator, model = ForAugAccelerator(cpu=True, **options), linear()
        optimizer = torch.optim.SGD(model.parameters(), 1.0)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1 - done / steps)
        optimizer, train, schedule = accelerator.prepare(optimizer, train_loader(), schedule)
        for _ in train:
            yield schedule.get_last_lr()[0]
            optimizer.step()
            schedule.step()

    with pytest.raises(UsageError, match=r"2 times an update.*step_scheduler_with_optimizer=False"):
        next(rates(STEPS))
    for steps, with_optimizer in (STEPS, False), (2 * STEPS, True):
        served = list(rates(steps, step_scheduler_with_optimizer=with_optimizer))
        assert served == pytest.approx([1 - done / STEPS for done in range(STEPS)])


def check_tensor_parallelism_in_accelerate():
    """Accelerate refuses to be built so on a CPU."""
    if hasattr(accelerate, "ParallelismConfig"):
        accelerator = ForAugAccelerator(cpu=True)
        accelerator.state.parallelism_config = accelerate.ParallelismConfig(tp_size=2)
        with pytest.raises(UsageError, match="has 1 data-parallel rank"):
            accelerator.prepare_data_loader(train_loader())
        assert len(accelerator.prepare_data_loader(train_loader(world_size=1))) == 2 * STEPS
        accelerator.state.parallelism_config = None


def check_fabric():
    fabric = ForAugFabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    with pytest.raises(UsageError, match="built for 1 rank"):
        fabric.setup_dataloaders(train_loader(world_size=1))
    val, other = fabric.setup_dataloaders(val_loader(), torch.utils.data.DataLoader(range(8)))
    assert (len(val), len(other)) == (3, 4)

    def run(resume=False):
        model, train = linear(), fabric.setup_dataloaders(train_loader())
        model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.05))
        state = {"model": model, "optimizer": optimizer, "loader": train, "step": 0}
        if resume:
            fabric.load(FOLDER / "fabric.ckpt", state)
        for _ in range(train.epoch, EPOCHS):
            for images, labels in train:
                updates = state["step"] % STEPS in UPDATE_ENDS
                with fabric.no_backward_sync(model, enabled=not updates):
                    fabric.backward(cross_entropy(model(images), labels) / ACCUMULATED)
                if updates:
                    optimizer.step()
                    optimizer.zero_grad()
                state["step"] += 1
                if state["step"] == STEPS + 3:
                    fabric.save(FOLDER / "fabric.ckpt", state)
        train.close()
        return model.state_dict()

    weights = run()
    torch.testing.assert_close(weights, trained_plainly(linear(), lambda output: output, lambda _: ACCUMULATED))
    decoded = record_decoding()
    torch.testing.assert_close(run(resume=True), weights, rtol=0, atol=0)
    assert min(decoded) == (1, 3 * 2 * BATCH)
    return fabric


def check_the_manual(fabric):
    """Its blocks train a model, and count every validation image once."""
    for heading in "Accelerate", "Fabric":
        model = linear()
        given = {"train": train_loader(), "val": val_loader(), "epochs": EPOCHS, "model": model, "fabric": fabric}
        given |= {"optimizer": torch.optim.SGD(model.parameters(), 0.01), "checkpoint": FOLDER / heading}
        names = run_blocks("trainers.md", heading, given | {"resume": False, "cross_entropy": cross_entropy})
        images, labels = next(iter(val_loader(IMAGES["val"], world_size=1)))
        assert names["correct"] == (model(images).argmax(1) == labels).sum() > IMAGES["val"] / 2, heading


def check_timms_step_counts():
    """On 99 images, where its sampler's padding gives a batch of 10 a fifth step."""
    folders = timm.data.create_dataset("", Path(PACK).with_name("originals"), "train")
    for repeats in 0, 3:
        options = {"is_training": True, "distributed": True, "num_aug_repeats": repeats, "device": torch.device("cpu")}
        ours = foraug_timm.create_loader(foraug_timm.create_dataset("", PACK, "train"), 16, 10, epochs=1, **options)
        assert len(ours) == len(timm.data.create_loader(folders, 16, 10, **options)) == 5


def check_the_example():
    if torch.distributed.get_rank() == 0:
        vit().save_pretrained(FOLDER / "vit")
        transformers.ViTImageProcessor().save_pretrained(FOLDER / "vit")
    torch.distributed.barrier()
    sys.argv = ["example", PACK, f"--model={FOLDER / 'vit'}", f"--output_dir={FOLDER / 'example'}", "--use_cpu"]
    runpy.run_path("examples/train_transformers.py", run_name="__main__")
    torch.distributed.barrier()
    assert json.loads((FOLDER / "example/checkpoint-18/trainer_state.json").read_text())["epoch"] == 3


check_trainer()
check_the_example()
check_accelerate()
check_accelerates_schedule()
check_tensor_parallelism_in_accelerate()
check_the_manual(check_fabric())
check_timms_step_counts()
(FOLDER / f"passed-{torch.distributed.get_rank()}").touch()
torch.distributed.destroy_process_group()
