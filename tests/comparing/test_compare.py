"""`dali-foraug compare`, training timm's smallest ResNet on generated photos."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from dali_foraug import Recipe
from dali_foraug._engine.plan.backgrounds import BackgroundPool
from dali_foraug._engine.plan.selection import Selection
from dali_foraug.analysis import class_effects
from dali_foraug.analysis.comparison.photos import choose_photos
from dali_foraug.analysis.comparison.results import ResultFolder
from dali_foraug.cli import main
from dali_foraug.pack import Pack
from tests.comparing.worlds import shortcut, twins, write_world
from tests.trainers.launch import ON_LOOPBACK_AND_CPU, torchrun

TINY = ["--model", "test_resnet", "--from-scratch", "--set", "image_size=48", "--batch-size", "16", "--device", "cpu"]
BRIEF = ["--epochs", "1", "--seeds", "2"]


def compare(pack, out, *options):
    return main(["compare", str(pack), "-o", str(out), *TINY, *map(str, options)])


def tables_of(out):
    return {path.name: path.read_bytes() for path in out.iterdir() if path.suffix in (".md", ".csv")}


def runs_of(out):
    return {path.name: path.stat().st_mtime_ns for path in (out / "finished-runs").glob("*.json")}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Without validation pairs, whose biases would take most of the time."""
    return write_world(tmp_path_factory.mktemp("small"), shortcut(16), pairs=["train"])


@pytest.fixture(scope="module")
def finished(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert compare(small, out, *BRIEF) == 0
    return out


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.slow
def test_it_finds_the_gain_where_the_background_gives_the_class_away(tmp_path, out, capsys):
    assert compare(write_world(tmp_path, shortcut()), out, "--epochs", 20) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("ForAug helps: accuracy rises by")
    with (out / "measures.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    on_any = [float(row["accuracy on any background (%)"]) for row in rows]
    assert max(on_any[:5]) < 70 and min(on_any[5:]) > 80 and len(rows[0]) == 8
    assert not (out / "policy.json").exists()


@pytest.mark.slow
def test_it_names_classes_that_differ_only_in_their_background_and_its_policy_spares_them(tmp_path, out, capsys):
    pack, options = write_world(tmp_path, twins(), pairs=["train"]), ["--epochs", 12, "--set", "original_prob=0"]
    assert compare(pack, out, *options) == 0
    assert "ForAug hurts" in capsys.readouterr().out
    policy = (out / "policy.json").read_text()
    assert Recipe(per_class=json.loads(policy)).per_class == {name: {"original_prob": 1} for name in ("lark", "pipit")}
    assert compare(pack, tmp_path / "spared", *options, "--set", f"per_class={policy}") == 0
    assert "No class is clearly harmed" in capsys.readouterr().out


def test_it_says_how_long_and_ends_with_a_verdict_that_claims_nothing_from_noise(small, out, capsys):
    assert compare(small, out, *BRIEF) == 0
    printed = capsys.readouterr().out
    assert printed.index("will take about") < printed.index("[1/4]") < printed.index("makes no clear difference")
    assert "No biases are measured" in printed and "do not clearly beat" in printed
    assert len(class_effects(out / "without.csv", out / "with.csv")[0].classes) == 2
    assert {path.name for path in out.glob("*.png")} == {"measures.png", "class-effects.png"}


def test_a_rerun_trains_only_what_is_missing_and_may_add_seeds(small, finished, out):
    shutil.copytree(finished, out)
    (out / "finished-runs/with-seed0.json").unlink()
    kept = runs_of(out)
    assert compare(small, out, *BRIEF) == 0
    assert tables_of(out) == tables_of(finished) and kept.items() < runs_of(out).items()
    assert compare(small, out, *BRIEF, "--seeds", 3) == 0
    assert len(runs_of(out)) == 6 and "over 3 seeds" in (out / "results.md").read_text()


def test_a_slurm_array_shares_the_runs(small, finished, out, monkeypatch, capsys):
    for task, count in (3, 2), (1, 3), (2, 4):
        for name, value in {"ID": task, "MIN": 1, "MAX": 3, "COUNT": 3}.items():
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
        assert compare(small, out, *BRIEF) == 0
        assert len(runs_of(out)) == count and ("left to other shards" in capsys.readouterr().out) == (count < 4)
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


def test_a_run_of_format_1_still_opens():
    folder = Path(__file__).parents[1] / "data/compare1"
    settings = json.loads((folder / "finished-runs/with-seed0.json").read_text())["settings"]
    ((key, result),) = ResultFolder(folder, settings).read().items()
    assert key == ("with", 0) and set(result.classes) == {"across", "down"} and len(result.biases) == 5
    assert ResultFolder(folder, settings | {"--decoder": "dali"}).read() == {key: result}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seeds", 1], "two or more"),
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
        (["--sweep", "image_size=32,48"], "--set and --sweep both"),
        (["--sweep", "crop_scale=1,0.4", "--set", "crop_scale=0.5,1"], "--set and --sweep both"),
        (["--sweep", "flip=0,1", "--sweep", "bates=1,2"], "one field at a time"),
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


def test_a_held_out_fifth_of_each_class_gives_training_no_background(tmp_path):
    sizes = {"many": 20, "some": 9, "two": 2, "one": 1}
    pack = Pack(write_world(tmp_path, {"train": {name: [("rows", "red")] * count for name, count in sizes.items()}}))
    train, val, notes = choose_photos(pack)
    assert dict(zip(pack.classes, np.bincount(val.labels), strict=True)) == {"many": 4, "some": 2, "two": 1, "one": 0}
    assert sorted([*train.subset, *val.subset]) == list(range(32)) and "'one' to validate on" in notes[1]
    pool = BackgroundPool(Selection(pack, "train", subset=train.subset), Recipe())
    drawn, _ = pool.draw(np.zeros(500, int), pack.split("train").rows([0] * 500), np.arange(500) / 500)
    assert set(drawn) == set(train.subset)


def test_without_a_val_split_the_biases_are_of_the_held_out_photos_and_names_stay_text(tmp_path, out):
    names = ["<b>a|b*", "[x](y) _z_ `$1`"]
    classes = dict(zip(names, shortcut(10)["train"].values(), strict=True))
    assert compare(write_world(tmp_path, {"train": classes}), out, *BRIEF) == 0
    text = (out / "results.md").read_text()
    assert "16 to train on" in text and "measured on 4 validation objects" in text and "background gap" in text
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
    assert kept.items() < runs_of(out).items() and len(runs_of(out)) == 6
    assert {"crop_scale=1.csv", "crop_scale=0.3_0.5.csv", "crop_scale=0.08.csv"} < set(tables_of(out))
    assert "97.5% interval" in capsys.readouterr().out


def test_a_sweep_of_a_field_that_the_recipe_does_not_use_is_warned_of(small, out, caplog):
    assert compare(small, out, *BRIEF, "--set", "crop=simple", "--sweep", "crop_scale=1,0.08") == 0
    assert "the same for crop_scale=1 and crop_scale=0.08" in caplog.text
    # With equal recipes, all else is equal too.
    assert (out / "crop_scale=1.csv").read_bytes() == (out / "crop_scale=0.08.csv").read_bytes()


def test_a_sweep_of_per_class_keeps_apart_the_runs_of_names_that_a_file_cannot_spell(tmp_path, out):
    classes = dict(zip("猫犬", shortcut(10)["train"].values(), strict=True))
    pack = write_world(tmp_path, {"train": classes}, pairs=())
    for name in classes:
        values = f"per_class={{}}, {{'{name}': {{'original_prob': 1, 'crop_scale': (0.5, 1)}}}}"
        assert compare(pack, out, *BRIEF, "--sweep", values) == 0
    assert len(runs_of(out)) == 6


def with_accuracies(finished, out, **arms):
    """A copy of the folder, in which each seed of these arms scored so much on every class."""
    shutil.copytree(finished, out)
    for arm, scores in arms.items():
        for seed, score in enumerate(scores):
            path = out / f"finished-runs/{arm}-seed{seed}.json"
            changes = {"accuracy": score, "classes": {"across": score, "down": score}}
            path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_no_interval_reaches_past_what_an_accuracy_can_do(small, finished, out, capsys):
    with_accuracies(finished, out, **{"without": [0.25, 0.75], "with": [0.75, 0.25]})
    assert compare(small, out, *BRIEF) == 0
    assert capsys.readouterr().out.count("+0.0 [-100.0, +100.0]") == 3


def test_the_policy_undoes_what_set_a_class_apart_and_leaves_out_one_that_nothing_did(small, finished, out):
    with_accuracies(finished, out, **{"without": [1, 1], "with": [0, 0]})
    own = {"across": {"original_prob": 0.5, "crop_scale": [0.3, 1]}}
    for path in sorted((out / "finished-runs").iterdir()):
        record = json.loads(path.read_text())
        record["settings"] |= {"--set original_prob": 1, "--set per_class": own}
        for seed in record["seed"], record["seed"] + 2:
            path.with_stem(f"{record['arm']}-seed{seed}").write_text(json.dumps(record | {"seed": seed}))
    assert compare(small, out, *BRIEF, "--seeds", 4, "--set", "original_prob=1", "--set", f"per_class={own}") == 0
    assert json.loads((out / "policy.json").read_text()) == {"across": {"original_prob": 1, "crop_scale": [0.3, 1]}}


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
