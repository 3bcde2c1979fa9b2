import runpy

import numpy as np
import pytest
from PIL import Image

from dali_foraug.analysis.effects.runs import read_runs
from dali_foraug.pack import Pack

COLOURS = {"Abyssinian": (200, 40, 40), "Bengal": (40, 200, 40), "american_bulldog": (40, 40, 200), "pug": (0, 0, 0)}


def write_download(folder, per_split):
    """Coloured boxes on noise, laid out as the data set is, with its stray files and its GIFs named .jpg."""
    (folder / "images").mkdir(parents=True)
    (folder / "annotations/trimaps").mkdir(parents=True)
    rng, lists = np.random.default_rng(0), {"trainval.txt": "", "test.txt": ""}
    for breed, colour in COLOURS.items():
        for number in range(2 * per_split):
            stem = f"{breed}_{number + 1}"
            photo, trimap = rng.integers(100, 156, (96, 128, 3), dtype=np.uint8), np.full((96, 128), 2, np.uint8)
            photo[24:72, 32:96], trimap[24:72, 32:96], trimap[28:68, 36:92] = colour, 3, 1
            Image.fromarray(photo).save(folder / f"images/{stem}.jpg", "JPEG" if number else "GIF")
            Image.fromarray(trimap).save(folder / f"annotations/trimaps/{stem}.png")
            (folder / f"annotations/trimaps/._{stem}.png").write_bytes(b"\0\5\26\7")
            lists["trainval.txt" if number < per_split else "test.txt"] += f"{stem} 1 1 1\n"
    (folder / "images/Abyssinian_1.mat").write_bytes(b"MATLAB")
    for name, text in lists.items():
        (folder / "annotations" / name).write_text(text)


@pytest.mark.slow
def test_a_short_run_goes_from_the_download_to_a_verdict_and_a_rerun_trains_nothing(
    tmp_path, request, monkeypatch, capsys
):
    write_download(tmp_path / "pet", 10)
    out = tmp_path / "out"
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path / "pet"), str(out), "--epochs=2", "--seeds=1"])
    for is_first in True, False:
        runpy.run_path(str(request.config.rootpath / "examples/oxford_pet.py"), run_name="__main__")
        printed = capsys.readouterr().out
        assert ("will take about" in printed) == is_first and "resnet18.a1_in1k, fine-tuned" in printed
    pack = Pack(out / "pet.pack")
    assert sorted(pack.classes) == ["Abyssinian", "Bengal", "american_bulldog"]
    for split in "train", "val":
        assert np.count_nonzero(pack.split(split).index["foreground"]["size"]) == 30
    assert (out / "cut/borders/val/Bengal/Bengal_11.png").is_file()
    assert [len(runs.accuracies) for runs in read_runs(out / "results/without.csv", out / "results/with.csv")] == [3, 3]
    assert "## Verdict" in (out / "results/results.md").read_text()
