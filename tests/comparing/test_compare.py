"""`dali-foraug compare`, training timm's smallest ResNet on generated photos."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch

from dali_foraug import Recipe
from dali_foraug.analysis import class_effects
from tests.comparing.running import BRIEF, TINY, compare, rows_of, runs_of, tables_of
from tests.comparing.worlds import shifted, shortcut, twins, write_world
from tests.trainers.launch import ON_LOOPBACK_AND_CPU, torchrun


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Without validation pairs, whose biases would take most of the time."""
    return write_world(tmp_path_factory.mktemp("small"), shortcut(16), pairs=["train"])


@pytest.fixture(scope="module")
def finished(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert compare(small, out, *BRIEF) == 0
    return out


@pytest.mark.slow
def test_it_finds_the_gain_on_a_shifted_split_that_val_hides(tmp_path, out, capsys):
    assert compare(write_world(tmp_path, shifted()), out, "--epochs", 25, "--seeds", 4) == 0
    printed = capsys.readouterr().out
    assert "ForAug helps on test. On test, accuracy rises" in printed and "leans on the background" in printed
    elsewhere = [float(row["accuracy on other classes' backgrounds (%)"]) for row in rows_of(out / "measures.csv")]
    assert max(elsewhere[:4]) < 30 and min(elsewhere[4:]) > 70
    assert not (out / "policy.json").exists()


@pytest.mark.slow
def test_it_names_classes_that_differ_only_in_their_background_and_its_policy_spares_them(tmp_path, out, capsys):
    pack, options = write_world(tmp_path, twins(), pairs=["train"]), ["--epochs", 12, "--set", "original_prob=0"]
    assert compare(pack, out, *options, "--seeds", 12) == 0  # each run favours either twin by chance
    assert "ForAug hurts" in capsys.readouterr().out
    policy = (out / "policy.json").read_text()
    assert Recipe(per_class=json.loads(policy)).per_class == {name: {"original_prob": 1} for name in ("lark", "pipit")}
    assert compare(pack, tmp_path / "spared", *options, "--seeds", 3, "--set", f"per_class={policy}") == 0
    spared = {row["class"]: float(row["augmented"]) for row in rows_of(tmp_path / "spared/class-effects.csv")}
    assert min(spared["lark"], spared["pipit"]) > 0.8


def test_it_says_how_long_and_ends_with_a_verdict_that_claims_nothing_from_noise(small, out, capsys):
    assert compare(small, out, *BRIEF) == 0
    printed = capsys.readouterr().out
    assert printed.index("will take about") < printed.index("[1/6]") < printed.index("makes no clear difference")
    assert "No biases are measured" in printed and "do not clearly beat" in printed
    assert printed.startswith("test_resnet, from scratch: 2 steps") and "only 2 steps" in printed
    assert len(class_effects(out / "without.csv", out / "with.csv")[0].classes) == 2
    assert {path.name for path in out.glob("*.png")} >= {"measures.png", "class-effects.png"}


def test_a_rerun_trains_only_what_is_missing_and_may_add_seeds(small, finished, out):
    shutil.copytree(finished, out)
    (out / "finished-runs/with-seed0.json").unlink()
    kept = runs_of(out)
    assert compare(small, out, *BRIEF) == 0
    assert tables_of(out) == tables_of(finished) and kept.items() < runs_of(out).items()
    assert compare(small, out, "--seeds", 4) == 0  # the runs that are there give the epochs
    assert len(runs_of(out)) == 8 and "over 4 seeds" in (out / "results.md").read_text()


def test_a_slurm_array_shares_the_runs(small, finished, out, monkeypatch, capsys):
    for task, count in (3, 2), (1, 4), (2, 6):
        for name, value in {"ID": task, "MIN": 1, "MAX": 3, "COUNT": 3}.items():
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
        assert compare(small, out, *BRIEF) == 0
        assert len(runs_of(out)) == count and ("left to other shards" in capsys.readouterr().out) == (count < 6)
    assert tables_of(out) == tables_of(finished)


@pytest.mark.slow
def test_killed_and_resumed_under_torchrun_it_gives_the_same_tables(tmp_path):
    pack, environment = write_world(tmp_path, shortcut(16)), os.environ | ON_LOOPBACK_AND_CPU | {"OMP_NUM_THREADS": "1"}
    words = ["-m", "dali_foraug", "compare", str(pack), *TINY, "--epochs", "4", "--seeds", "3", "-o"]
    subprocess.run([sys.executable, *words, tmp_path / "whole"], env=environment, check=True)
    with subprocess.Popen([sys.executable, *words, tmp_path / "broken"], env=environment) as process:
        while process.poll() is None and not runs_of(tmp_path / "broken"):
            time.sleep(0.02)
        process.kill()
    assert 0 < len(runs_of(tmp_path / "broken")) < 6
    command = [*torchrun()[0], *words, tmp_path / "broken"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "process group" not in done.stderr and done.stdout.count("will take about") == 2
    assert tables_of(tmp_path / "broken") == tables_of(tmp_path / "whole")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--epochs", 2], "--epochs: 1, not 2"),
        (["--set", "flip=0"], "--set flip: the default, not 0.0"),
        (["--lr", 0.1], "--lr: 0.002, not 0.1"),
        (["--sweep", "bates=1,2"], "--sweep: none, not bates"),
    ],
)
def test_other_settings_are_never_mixed_in(small, finished, options, message, capsys):
    before = tables_of(finished), runs_of(finished)
    assert compare(small, finished, *BRIEF, *options) == 1
    assert message in capsys.readouterr().err and (tables_of(finished), runs_of(finished)) == before


def test_another_pack_a_damaged_run_and_foreign_files_are_refused(small, finished, tmp_path, out, capsys):
    assert compare(write_world(tmp_path, shortcut(20)), finished, *BRIEF) == 1
    assert "the pack's fingerprint" in capsys.readouterr().err
    shutil.copytree(finished, out)
    (out / "finished-runs/with-seed1.json").write_text('{"version": 1}')
    assert compare(small, out, *BRIEF) == 1
    assert "with-seed1.json is damaged" in capsys.readouterr().err
    shutil.rmtree(out / "finished-runs")
    assert compare(small, out, *BRIEF) == 1
    assert "would be overwritten" in capsys.readouterr().err and tables_of(out) == tables_of(finished)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seeds", 0], "--seeds=0"),
        (["--epochs", 0], "--epochs=0"),
        (["--lr", "nan"], "--lr=nan"),
        (["--batch-size", 33], "--batch-size=33"),
        (["--model", "resnet19"], "no model named 'resnet19'"),
        (["--model", "timm:resnet18"], "no model named 'timm:resnet18'"),
        (["--model", "test_vit", "--set", "image_size=8"], "cannot train on batches"),
        (["--set", "colour=1"], "FIELD is one of"),
        (["--set", "flip=2"], "flip=2"),
        (["--set", "original_prob=1"], "both sides would be the same"),
        (["--set", "per_class={'owl': {'original_prob': 1}}"], "owl"),
        (["--sweep", "bates=1"], "two or more values"),
        (["--sweep", "flip=0,0.5,.50"], "flip=0.5 twice"),
        (["--sweep", "crop_scale=0.5,2"], "crop_scale[0]=2"),
        (["--sweep", "image_size=32,48"], "both set and swept"),
        (["--sweep", "crop_scale=1,0.4", "--set", "crop_scale=0.5,1"], "both set and swept"),
        (["--sweep", "flip=0,1", "--sweep", "bates=1,2"], "one field at a time"),
        (["--set", "crop=simple", "--sweep", "crop_scale=1,0.08"], "give the same samples"),
        (["--groups", "absent.csv"], "cannot read absent.csv"),
        (["--shard", "2/2"], "no shard 2/2"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(small, out, options, message, capsys):
    assert compare(small, out, *options) == 1
    assert message in capsys.readouterr().err and not out.exists()


@pytest.mark.parametrize(
    ("splits", "options", "message"),
    [
        (shortcut(8), {"originals": False}, "Pack again with --originals"),
        (shortcut(8), {"pairs": ()}, "nothing would be recombined"),
        ({"train": {"alone": [("rows", "red")] * 20}}, {}, "only one class"),
        ({"train": shortcut(1)["train"]}, {}, "no class with a photo to spare"),
        ({"val": shortcut(8)["val"]}, {}, "no split 'train'"),
    ],
)
def test_packs_that_cannot_answer_are_refused(tmp_path, out, splits, options, message, capsys):
    assert compare(write_world(tmp_path, splits, **options), out) == 1
    assert message in capsys.readouterr().err and not out.exists()


def test_a_run_that_diverges_is_not_kept(small, out, capsys):
    assert compare(small, out, *BRIEF, "--lr", 1e30, "--epochs", 3) == 1
    assert "lower --lr" in capsys.readouterr().err and not runs_of(out)


def test_without_a_val_split_the_biases_are_of_the_held_out_photos_and_names_stay_text(tmp_path, out):
    names = ["<b>a|b*", "[x](y) _z_ `$1`"]
    classes = dict(zip(names, shortcut(10)["train"].values(), strict=True))
    assert compare(write_world(tmp_path, {"train": classes}), out, *BRIEF) == 0
    text = (out / "results.md").read_text()
    assert "16 to train on" in text and "measured on 4 of val's objects" in text and "background gap" in text
    assert "centre bias" not in text and "size 0.25" not in text
    inlines = [
        token.children
        for token in pytest.importorskip("markdown_it").MarkdownIt().enable("table").parse(text)
        if token.children
    ]
    assert set(names) <= {tokens[0].content for tokens in inlines if len(tokens) == 1}


def test_a_sweep_of_the_least_area_on_photos_alone_takes_more_values_later(tmp_path, out, capsys):
    pack = write_world(tmp_path, shortcut(8), pairs=())
    assert compare(pack, out, *BRIEF, "--sweep", "crop_scale=1,0.08") == 0
    kept = runs_of(out)
    assert compare(pack, out, *BRIEF, "--sweep", "crop_scale=1, (0.3, 0.5), 0.08") == 0
    assert kept.items() < runs_of(out).items() and len(runs_of(out)) == 9
    assert {"crop_scale=1.csv", "crop_scale=0.3_0.5.csv", "crop_scale=0.08.csv"} < set(tables_of(out))
    assert "98.8% interval" in capsys.readouterr().out


def test_arms_that_serve_the_same_samples_train_the_same_model(small, out):
    sweep = "per_class={}, {'across': {'crop_scale': (0.08, 1)}}"
    assert compare(small, out, *BRIEF, "--seeds", 1, "--sweep", sweep) == 0
    first, second = (path.read_bytes() for path in out.glob("models/*/model.safetensors"))
    assert first == second


def test_a_sweep_of_per_class_keeps_apart_the_runs_of_names_that_a_file_cannot_spell(tmp_path, out):
    classes = dict(zip("猫犬", shortcut(10)["train"].values(), strict=True))
    pack = write_world(tmp_path, {"train": classes}, pairs=())
    for name in classes:
        values = f"per_class={{}}, {{'{name}': {{'original_prob': 1, 'crop_scale': (0.5, 1)}}}}"
        assert compare(pack, out, *BRIEF, "--seeds", 1, "--sweep", values) == 0
    assert len(runs_of(out)) == 3


def test_a_bad_option_is_refused_before_a_pack_is_downloaded(small, tmp_path, out, capsys):
    assert compare(f"file://{small}", out, "--cache-dir", tmp_path / "cache", "--model", "resnet19") == 1
    assert "no model named" in capsys.readouterr().err and not list(tmp_path.rglob("*.tar"))
    assert compare(f"file://{small}", out, "--cache-dir", tmp_path / "cache", *BRIEF) == 0
    assert list(tmp_path.rglob("*.tar"))


@pytest.mark.gpu
def test_on_a_gpu_a_repeated_comparison_gives_the_same_tables(tmp_path):
    pytest.importorskip("matplotlib")
    pack = write_world(tmp_path, shortcut(16))
    for name in "first", "second":
        assert compare(pack, tmp_path / name, *BRIEF, "--device", "cuda") == 0
    assert torch.cuda.max_memory_allocated() and tables_of(tmp_path / "first") == tables_of(tmp_path / "second")
