import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from dali_foraug.cli import main
from tests.preprocessing.scenes import DEMO_PHOTOS, box_mask, save, write_scenes


def run(*words):
    return main(["segment", *map(str, words)])


@pytest.mark.slow
def test_the_light_preset_with_real_weights_and_no_wordnet(tmp_path, no_wordnet, capsys, caplog):
    shutil.copytree(DEMO_PHOTOS / "train/cup", tmp_path / "photos/cup")
    assert run(tmp_path / "photos", tmp_path / "out", "--preset", "light", "--json") == 0
    assert "bare class names" in caplog.text
    report = json.loads(capsys.readouterr().out)
    assert (report["done"], report["embedded"]) == (1, 1)
    # The cup, with or without its saucer: the coffee is in the cut-out, and the white rim gone from the background.
    (ratio,) = json.loads((tmp_path / "out/fg_bg_ratios_train.json").read_text()).values()
    assert 0.15 < ratio < 0.55
    photo = np.asarray(Image.open(tmp_path / "photos/cup/espresso.JPEG"), int)
    changed = np.abs(np.asarray(Image.open(tmp_path / "out/train/backgrounds/cup/espresso.JPEG")) - photo).max(axis=2)
    assert changed[25:170, 170:310].mean() > 40 and changed[:, :40].mean() < 5


@pytest.mark.slow
def test_the_light_presets_classifier_with_real_weights(wordnet):
    import torch

    from dali_foraug.preprocessing import Settings
    from dali_foraug.preprocessing.models.selection import TimmEnsemble
    from dali_foraug.preprocessing.prompts import WordNetPrompter

    (cat,) = WordNetPrompter(None, None, True).describe(["cat"])
    images = [Image.open(DEMO_PHOTOS / "train" / name) for name in ("cat/chelsea.JPEG", "cup/espresso.JPEG")]
    on_cat, on_cup = TimmEnsemble(Settings.light().classifiers, torch.device("cpu")).probabilities(images, [cat] * 2)
    assert on_cat > 0.7 and on_cup < 0.05


def test_a_dry_run_prints_prompts_and_writes_nothing(wordnet, tmp_path, capsys):
    assert run(write_scenes(tmp_path / "photos", ["n02389026/a"]), tmp_path / "out", "--dry-run") == 0
    assert capsys.readouterr().out.startswith("n02389026\n    a sorrel, a type of horse.\n")
    assert not (tmp_path / "out").exists()


def test_the_report_and_the_exit_status(tmp_path, capsys):
    photos = write_scenes(tmp_path / "my photos", ["box/a", "box/b"])
    words = [photos, tmp_path / "out", "--masks", tmp_path / "masks", "--infill", "opencv"]
    save(Image.new("L", (3, 3)), tmp_path / "masks/box/a.png")
    assert run(*words, "--shard", "0/2") == 0
    assert capsys.readouterr().out.startswith("0 done, 0 nothing found, 1 failed, 1 not tried yet\n")
    assert run(*words) == 1
    capsys.readouterr()
    save(Image.fromarray(box_mask()), tmp_path / "masks/box/a.png")
    assert run(*words) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("1 done, 0 nothing found, 1 failed\n")
    assert printed.index("review.html") < printed.index("contact-sheet.png") and f"--originals '{photos}'" in printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no output folder"),
        (["out", "--threshold", "30"], "between 0 and 1"),
        (["out", "--max-side", "100000"], "32 to 4096"),
        (["out", "--batch-size", "0"], "1 or more"),
        (["out", "--preset", "light", "--infill-model", "big-lama.pt"], "only lama and eraser"),
        (["out", "--masks", "m", "--prompts", "p.csv"], "one of the two"),
        (["out", "--masks", "m", "--boxes", "b"], "one of the two"),
        (["out", "--mask-values", "1"], "no masks"),
        (["out", "--masks", "absent"], "no folder absent"),
        (["out", "--masks", "photos"], "passes for a photo"),
        (["out", "--masks", "photos", "--category", "bird"], "--category has no meaning"),
        (["out", "--boxes", "absent.json"], "no file absent.json"),
        (["--dry-run", "--prompts", "absent.csv"], "cannot read absent.csv"),
    ],
)
def test_bad_options_get_one_line(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    assert run(write_scenes(tmp_path / "photos", ["box/a"]), *words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize("names_its_shard", [False, True])
def test_mpiruns_ranks_do_each_photo_once(tmp_path, monkeypatch, capsys, names_its_shard):
    names = ["box/a", "box/b", "box/c", "box/d"]
    words = [write_scenes(tmp_path / "photos", names), tmp_path / "out", "--masks", tmp_path / "masks", "--json"]
    for name in names:
        save(Image.fromarray(box_mask()), tmp_path / f"masks/{name}.png")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    for rank in 0, 1:
        monkeypatch.setenv("OMPI_COMM_WORLD_RANK", str(rank))
        assert run(*words, "--infill", "opencv", *["--shard", f"{rank}/2"] * names_its_shard) == 0
        report = json.loads(capsys.readouterr().out)
        assert (report["processed"], report["done"]) == (2, 2 + 2 * rank)


def test_the_command_starts_without_numpy():
    code = "import sys, dali_foraug.preprocessing.command; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
