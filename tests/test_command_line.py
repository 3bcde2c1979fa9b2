import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from dali_foraug import Recipe, __version__
from dali_foraug.analysis.sample_grid import captioned, write_grid
from dali_foraug.cli import COMMANDS, main
from dali_foraug.demo import FORNET
from dali_foraug.pack import write_pack

HEAVY = {"numpy", "torch", "nvidia", "cupy", "transformers", "PIL", "scipy"}


def test_help_and_import_load_nothing_heavy():
    program = f"""
import contextlib, sys
from dali_foraug.cli import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
print(*sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.count("usage: dali-foraug") == 1 + len(COMMANDS)
    assert not HEAVY & set(output.splitlines()[-1].split())


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"dali-foraug {__version__}\n"


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["preview"])
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_demo(tmp_path, capsys):
    assert main(["demo", "--json", "-o", str(tmp_path / "demo.png")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["images_per_second"] > 0 and report["device"] in ("cpu", "cuda:0")
    assert report["decoders"].keys() == {"dali", "builtin"}
    assert report["decoders"][report["decoder"]] == report["images_per_second"]
    assert np.asarray(Image.open(report["picture"])).std() > 40


def test_preview_shows_the_recipe(tmp_path):
    pack = str(write_pack(FORNET, tmp_path / "no-originals").path)

    def sheet(*settings):
        options = [word for setting in ("image_size=160", *settings) for word in ("--set", setting)]
        assert main(["preview", pack, "-o", str(tmp_path / "sheet.png"), "--count", "8", *options]) == 0
        return np.asarray(Image.open(tmp_path / "sheet.png"))

    plain = sheet()
    assert plain.shape == (2 * 200 + 6, 6 * 166 + 6, 3)
    assert plain[170:196].min() < 100  # the captions
    changed = sheet("Order=Crop-Paste", "three-augment=false", "crop_scale=0.5,1", "bates = -2", "cell=none")
    assert not np.array_equal(changed, plain)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere.pack"], "does not exist"),
        ([str(FORNET)], "Pack it first"),
        (["PACK", "--set", "flip=2"], "flip=2 is not valid"),
        (["PACK", "--set", "colour=1"], "color_jitter"),
        (["PACK", "--split", "test"], "train, val"),
        (["PACK", "--count", "100000"], "at most 600"),
        (["PACK", "-o", "sheet.txt"], "ends in .png"),
        (["PACK", "-o", "no/such/folder.png"], "no/such/folder.png"),
    ],
)
def test_preview_errors_are_one_line(demo_pack, capsys, words, message):
    assert main(["preview", *(str(demo_pack) if word == "PACK" else word for word in words)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_preview_names_every_operation_and_makes_room_for_them(demo_pack, tmp_path):
    tiles = captioned(demo_pack, Recipe(auto_augment="rand-n6-p1", erase=1, original_prob=0, image_size=160), count=6)
    for _, _, detail in tiles:
        source, *policy, effect, erasure = detail.split(", ")
        assert source.startswith("on ") and len(policy) == 6
        assert effect in ("greyscale", "solarised", "blurred") and erasure == "erased"
    write_grid(tiles, str(tmp_path / "sheet.png"))
    assert Image.open(tmp_path / "sheet.png").height > 160 + 4 * 15
