import runpy

import numpy as np
import pytest
import torch
from PIL import Image

from dali_foraug.analysis.runs import read_runs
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


@pytest.fixture
def example(request):
    threads = torch.get_num_threads()
    yield runpy.run_path(str(request.config.rootpath / "examples/oxford_pet.py"))
    torch.set_num_threads(threads)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # every seed may be right on every box
def test_a_short_run_goes_from_the_download_to_every_result(example, tmp_path, monkeypatch):
    write_download(tmp_path / "pet", 10)
    out = tmp_path / "out"
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path / "pet"), str(out), "--epochs=20", "--seeds=2"])
    example["main"]()
    pack = Pack(out / "pet.pack")
    assert sorted(pack.classes) == ["Abyssinian", "Bengal", "american_bulldog"]
    for split in "train", "val":
        assert np.count_nonzero(pack.split(split).index["foreground"]["size"]) == 30
    assert Image.open(out / "cut/val/foregrounds/Bengal/Bengal_11.WEBP").size == (64, 48)
    assert [len(runs.accuracies) for runs in read_runs(out / "without.csv", out / "with.csv")] == [3, 3]
    _, _, without, with_foraug, *_ = (out / "results.md").read_text().splitlines()[2].split("|")
    assert float(without.split()[0]) > 90 and float(with_foraug.split()[0]) > 90
    assert {path.name for path in out.glob("*.png")} == {"bias.png", "class-effects.png"}


def test_the_table_has_students_and_welchs_intervals(example):
    figures = {"without": [{"a (%)": value} for value in (1, 2, 3)], "with": [{"a (%)": value} for value in (5, 6, 7)]}
    # 4.303 / √3 for each mean, and 2.776 × √(2/3) for their difference.
    assert example["table"](figures).endswith("| a (%) | 2.0 [-0.5, 4.5] | 6.0 [3.5, 8.5] | 4.0 [1.7, 6.3] |")
