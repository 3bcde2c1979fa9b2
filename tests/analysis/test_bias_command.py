import argparse
import json
import re
from fractions import Fraction
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.analysis.bias.loading import load_model
from dali_foraug.cli import main
from dali_foraug.errors import UsageError
from dali_foraug.pack import write_pack

TIMMS = "--image-size 160 --mean .5 .5 .5 --std .5 .5 .5"
SMALL = "--image-size 32 --mean .5 .5 .5 --std .5 .5 .5"


@pytest.fixture(autouse=True)
def weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    weights = timm.create_model("test_resnet", num_classes=3).state_dict()
    torch.save(weights, "a.pt")
    return weights


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def test_loads_what_trainers_save(weights):
    torch.save({"state_dict": prefixed("module.", weights), "args": argparse.Namespace(lr=1)}, "timm.pth.tar")
    torch.save({"model": prefixed("_orig_mod.", weights), "epoch": 3}, "deit.pth")
    torch.save({"state_dict": prefixed("net.", weights) | {"loss.weight": torch.ones(3)}}, "lightning.ckpt")
    save_file(weights, "hub.safetensors")
    for name in "a.pt", "timm.pth.tar", "deit.pth", "lightning.ckpt", "hub.safetensors":
        torch.testing.assert_close(load_model("test_resnet", Path(name), 3, {})[0].state_dict(), weights)


@pytest.mark.parametrize(
    ("name", "saved", "message"),
    [
        ("test_resnet", {"model": Fraction(1, 2)}, "not a checkpoint of plain weights"),
        ("test_resnet", [1, 2], "holds no weights"),
        ("test_vit", {"fc.weight": torch.ones(2, 2)}, "does not fit test_vit"),
        ("resnet5000", {}, "no model named 'resnet5000'"),
    ],
)
def test_refuses_what_it_cannot_load(name, saved, message):
    torch.save(saved, "bad.pt")
    with pytest.raises(UsageError, match=message):
        load_model(name, Path("bad.pt"), 3, {})


def test_compares_models(colour_pack, capsys, weights):
    torch.save(weights, "b.pt")
    torch.save(timm.create_model("test_vit", num_classes=3).state_dict(), "vit.pt")
    models = "--model test_resnet --checkpoint a.pt --checkpoint b.pt --model test_vit --checkpoint vit.pt"
    options = f"{TIMMS} --measures focus --focus-methods grad-cam --draws 1 --json"
    inputs = []

    def record(module, arguments):
        if hasattr(module, "pretrained_cfg"):
            inputs.append(arguments[0].detach())

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        assert main(["bias", str(colour_pack), *models.split(), *options.split()]) == 0
    reports = json.loads(capsys.readouterr().out)["models"]
    assert list(reports) == ["test_resnet a", "test_resnet b", "test_vit vit"]
    assert reports["test_resnet a"] == reports["test_resnet b"] != reports["test_vit vit"]
    assert Path("bias.png").stat().st_size > 5000
    # The first image's background is 64.
    served = next(images for images in inputs if len(images) > 1)
    assert served.shape[1:] == (3, 160, 160)
    assert served[0].median().item() == pytest.approx((64 / 255 - 0.5) / 0.5, abs=0.02)


@pytest.mark.parametrize("size", [32, (32, 64)])
def test_a_checkpoint_with_a_loaders_state_is_served_as_it_was_trained(colour_pack, capsys, size):
    recipe = Recipe(image_size=size, original_prob=0)
    with ForAugLoader(
        colour_pack, split="val", training=True, batch_size=4, recipe=recipe, decoder="builtin"
    ) as loader:
        state = loader.state_dict()
    weights = timm.create_model("test_vit", num_classes=3, img_size=size).state_dict()
    torch.save({"state_dict": weights, "loops": {"fit_loop": {"combined_loader": [state]}}}, "vit.pt")
    options = "--model test_vit --checkpoint vit.pt --head pack --measures focus --focus-methods grad-cam"
    inputs = []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        assert main(["bias", str(colour_pack), *options.split()]) == 0
    served = next(images for images in inputs if len(images) > 1)
    assert served.shape[2:] == recipe.output_size
    assert served[0, 0].median().item() == pytest.approx((64 / 255 - 0.485) / 0.229, abs=0.03)
    assert re.search(r"mean +0.485 0.456 0.406\n +std +0.229 0.224 0.225\n", capsys.readouterr().out)

    assert main(["bias", str(colour_pack), *options.split(), "--json", "--mean", "0", "0", "0"]) == 0
    (report,) = json.loads(capsys.readouterr().out)["models"].values()
    assert (report["mean"], report["std"]) == ([0, 0, 0], [0.229, 0.224, 0.225])


def test_each_model_gets_its_picture_of_examples(colour_pack, capsys, weights):
    torch.save(weights, "b.pt")
    options = f"--model test_resnet --checkpoint a.pt --checkpoint b.pt {SMALL} --measures background --limit 2"
    command = ["bias", str(colour_pack), *options.split(), "--ig-steps", "2", "--examples", "seen.png"]
    assert main([*command, "--plot", "seen-2.png"]) == 1
    assert "would both write seen-2.png" in capsys.readouterr().err
    assert main(command) == 0
    assert "Wrote bias.png, seen-1.png, seen-2.png." in capsys.readouterr().out
    assert Path("seen-1.png").read_bytes() == Path("seen-2.png").read_bytes()


def test_both_decoders_give_one_report(colour_pack, drawn_pack, capsys):
    options = f"--model test_resnet --checkpoint a.pt {SMALL} --measures background --json".split()
    reports = []
    for decoder in "dali", "builtin":
        assert main(["bias", str(colour_pack), *options, "--decoder", decoder]) == 0
        reports.append(capsys.readouterr().out)
    assert reports[0] == reports[1]
    assert main(["bias", str(drawn_pack), *options, "--decoder", "builtin"]) == 1
    assert "pack OLD NEW" in capsys.readouterr().err


@pytest.mark.slow
def test_pretrained_resnet_on_real_photos(real_data, capsys):
    write_pack(real_data / "fornet-sample", "sample.pack")
    assert main(["bias", "sample.pack", "--model", "resnet18.a1_in1k", "--measures", "background", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)["models"]["resnet18.a1_in1k"]
    assert report["same_class"]["value"] > 0.6


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_report(colour_pack, capsys):
    pytest.importorskip("captum"), pytest.importorskip("matplotlib")

    def numbers_on(device):
        options = f"--model test_resnet --checkpoint a.pt {SMALL} --limit 6 --json --device {device}"
        assert main(["bias", str(colour_pack), *options.split(), "--decoder", "builtin"]) == 0
        found = []
        json.loads(capsys.readouterr().out, parse_float=lambda text: found.append(float(text)))
        return found

    torch.cuda.reset_peak_memory_stats()
    on_gpu = numbers_on("cuda")
    assert on_gpu and torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    assert on_gpu == pytest.approx(numbers_on("cpu"), abs=0.05, nan_ok=True)
