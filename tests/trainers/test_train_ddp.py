import csv
import re
import runpy
from dataclasses import replace

import pytest
import timm
import torch
from PIL import Image

from dali_foraug.analysis.bias.loading import load_model
from dali_foraug.pack import write_pack
from tests.fn.drawn import COLOURS, IMAGES
from tests.trainers.launch import run_together, torchrun

EPOCHS, STEPS_PER_EPOCH = 6, IMAGES["train"] // 16


def example(pack, output):
    options = f"--model=test_resnet --image-size=32 --batch-size=8 --epochs={EPOCHS} --lr=0.01 --save-every=2"
    return ["examples/train_ddp.py", pack, "--output", output, *options.split()]


def checkpoint_of(output):
    return torch.load(output / "checkpoint.pt")


@pytest.fixture(scope="module")
def unbroken(pack, tmp_path_factory):
    output = tmp_path_factory.mktemp("runs") / "unbroken"
    printed = run_together(torchrun(*example(pack, output)))
    epochs = re.findall(r"epoch \d+: loss (\S+), accuracy (\S+)", printed)
    return output, [float(loss) for loss, _ in epochs], float(epochs[-1][1])


@pytest.mark.slow
def test_two_ranks_learn(unbroken):
    _, losses, accuracy = unbroken
    assert len(losses) == EPOCHS and losses[-1] < losses[0] - 0.1
    assert accuracy > 0.6


@pytest.mark.slow
def test_class_accuracies_count_both_ranks_images(unbroken):
    output, _, accuracy = unbroken
    with open(output / "accuracy.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["run"], row["class"]) for row in rows] == [("unbroken", name) for name in COLOURS]
    hits = [float(row["accuracy"]) * IMAGES["val"] / len(COLOURS) for row in rows]
    assert hits == pytest.approx([round(each) for each in hits], abs=1e-3)
    assert sum(hits) / IMAGES["val"] == pytest.approx(accuracy, abs=1e-3)


@pytest.mark.slow
def test_killed_in_mid_epoch_and_resumed_on_two_nodes_it_ends_with_the_same_weights(pack, unbroken, tmp_path):
    killed = torchrun("tests/trainers/killed.py", 2 * STEPS_PER_EPOCH + 3, *example(pack, tmp_path))
    assert "SIGKILL" in run_together(killed, succeeds=False)
    state = checkpoint_of(tmp_path)["loader"]
    assert (state["epoch"], state["position"]) == (2, 2 * 16)

    printed = run_together(torchrun(*example(pack, tmp_path), nodes=2, ranks_per_node=1))
    assert re.findall(r"epoch (\d+): loss", printed) == ["2", "3", "4", "5"]
    torch.testing.assert_close(checkpoint_of(tmp_path)["model"], checkpoint_of(unbroken[0])["model"], rtol=0, atol=0)


@pytest.fixture
def main(request, monkeypatch):
    def run(*words):
        monkeypatch.setattr("sys.argv", list(map(str, words)))
        runpy.run_path(str(request.config.rootpath / words[0]), run_name="__main__")

    return run


@pytest.mark.parametrize(("flags", "mean"), [([], (0.485, 0.456, 0.406)), (["--pretrained"], (0.5, 0.5, 0.5))])
def test_bias_serves_a_vit_as_it_was_trained(pack, tmp_path, main, monkeypatch, flags, mean):
    published = timm.create_model("test_vit").state_dict()
    torch.save(published, tmp_path / "published.pt")
    config = timm.get_pretrained_cfg("test_vit")
    monkeypatch.setitem(
        timm.models._registry._model_pretrained_cfgs, "test_vit", replace(config, file=str(tmp_path / "published.pt"))
    )
    main(*example(pack, tmp_path), "--model=test_vit", "--epochs=1", "--lr=0", "--batch-size=32", *flags)
    model, settings = load_model("test_vit", tmp_path / "checkpoint.pt", 0, {})
    assert (settings["image_size"], settings["mean"]) == (32, mean)
    assert torch.equal(model.patch_embed.proj.weight, published["patch_embed.proj.weight"]) == bool(flags)


def test_the_default_batch_fits_a_small_pack(demo_pack, tmp_path, main, capsys):
    main(
        "examples/train_ddp.py", demo_pack, "--output", tmp_path, "--model=test_resnet", "--image-size=32", "--epochs=1"
    )
    assert "epoch 0: loss" in capsys.readouterr().out and checkpoint_of(tmp_path)["loader"]["epoch"] == 1


@pytest.mark.gpu
def test_a_gpu_without_bfloat16_trains_in_float16(demo_pack, tmp_path, main, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    options, dtypes = ["--model=test_resnet", "--image-size=32", "--epochs=2", "--decoder=builtin"], set()
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, output: dtypes.add(output.dtype)):
        main("examples/train_ddp.py", demo_pack, "--output", tmp_path, *options)
    assert torch.float16 in dtypes and torch.bfloat16 not in dtypes
    assert all(weights.isfinite().all() for weights in checkpoint_of(tmp_path)["model"].values())


def test_a_pack_with_no_val_split(tmp_path, main):
    (tmp_path / "photos/cat").mkdir(parents=True)
    Image.new("RGB", (32, 32)).save(tmp_path / "photos/cat/a.jpg")
    write_pack(tmp_path / "photos", tmp_path / "cats.pack", workers=1)
    with pytest.raises(SystemExit, match=r"cats\.pack has no val split.*train/ and val/"):
        main(*example(tmp_path / "cats.pack", tmp_path / "run"))
