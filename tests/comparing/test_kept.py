"""What `compare` leaves for the user, and `compare` from Python."""

import json
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

from dali_foraug import ForAugError, Recipe
from dali_foraug.analysis import compare
from dali_foraug.cli import main
from dali_foraug.pack import Pack
from tests.comparing.running import rows_of, runs_of
from tests.comparing.worlds import shifted, shortcut, write_world

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return write_world(tmp_path_factory.mktemp("kept"), shifted(8))


@pytest.mark.parametrize(
    ("model", "options"),
    [("test_resnet", {"image_size": (32, 40)}), ("test_vit", {"recipe": Recipe(image_size=32, crop="squash")})],
)
def test_timm_alone_gives_the_saved_models_predictions(world, out, model, options, capsys):
    compare(world, out, model=model, from_scratch=True, epochs=12, seeds=1, device="cpu", **options)
    rows = rows_of(out / "predictions.csv")
    assert list(rows[0]) == ["split", "key", "class", "arm", "seed", "answer"] and len(rows) == 2 * 16
    assert len({row["answer"] for row in rows}) == 2
    for arm in "without", "with":
        saved = timm.create_model(f"local-dir:{out}/models/{arm}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(saved))
        for row in (row for row in rows if row["arm"] == arm):
            with Image.open(world.parent / f"photos/{row['split']}/{row['key']}.JPEG") as photo, torch.no_grad():
                answer = saved.pretrained_cfg["label_names"][saved(transform(photo)[None]).argmax()]
            assert answer == row["answer"] and row["key"].startswith(row["class"])

    capsys.readouterr()
    options = ["--measures", "background", "--device", "cpu", "--plot", str(out / "bias.png"), "--json"]
    assert main(["bias", str(world), "--model", f"local-dir:{out}/models/without", *options]) == 0
    (measured,) = json.loads(capsys.readouterr().out)["models"].values()
    assert measured["originals"]["value"] == float(rows_of(out / "measures.csv")[0]["accuracy on val (%)"]) / 100


def test_a_notebook_gets_the_figures_inline_with_the_photos_that_changed(world, out):
    options = {"model": "test_resnet", "from_scratch": True, "epochs": 1, "seeds": 1, "image_size": 32, "device": "cpu"}
    compare(world, out, **options)
    for arm, wrong in ("without", 0), ("with", 7):
        path = out / f"finished-runs/{arm}-seed0.json"
        right = [0] * 4 + [1] * 4
        answers = {"val": right, "test": [label ^ (place == wrong) for place, label in enumerate(right)]}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"answers": answers}))
    assert compare(world, out, **options)._repr_markdown_().count("](data:image/png;base64,iVBOR") == 3
    with Image.open(out / "fixed-and-broken.png") as sheet:  # the fixed photo is on blue, and the broken one on red
        fixed, broken = (sheet.getpixel((8, row * sheet.height // 2 + 12)) for row in range(2))
    assert fixed[2] > 150 > fixed[0] and broken[0] > 150 > broken[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 99}, "batch_size=99"),
        ({"epoch": 3}, "epoch is not a keyword"),
        ({"original_prob": 1}, "or give sweep"),
        ({"sweep": {"flip": 0.5}}, "two or more values"),
        ({"sweep": "flip=0,1"}, "one field of Recipe"),
        ({"model": torch.nn.Identity()}, "the name of a timm model"),
        ({"model": "test_vit", "image_size": 8}, "another image_size, a smaller batch_size or another model"),
    ],
)
def test_errors_name_keywords(world, out, options, message):
    with pytest.raises(ForAugError, match=message) as caught:
        compare(world, out, **{"model": "test_resnet", "from_scratch": True, "device": "cpu"} | options)
    assert "--" not in str(caught.value) and not out.exists()


@pytest.mark.parametrize(
    ("version", "splits", "expected"), [(1, shortcut(), {"val": 1}), (2, shifted(8), {"val": 1, "test": 0.125})]
)
def test_stored_runs_still_open(version, splits, expected, tmp_path, out):
    pack = write_world(tmp_path, splits)
    record = json.loads((DATA / f"compare{version}/finished-runs/with-seed0.json").read_text())
    record["settings"]["the pack's fingerprint"] = Pack(pack).fingerprint  # which follows Pillow's version
    (out / "finished-runs").mkdir(parents=True)
    for arm in "without", "with":
        (out / f"finished-runs/{arm}-seed0.json").write_text(json.dumps(record | {"arm": arm}))
    stored = runs_of(out)
    report = compare(pack, out, model="test_resnet", from_scratch=True, seeds=1, image_size=48)
    assert {split: arms["with"].value for split, arms in report.accuracy.items()} == expected and runs_of(out) == stored
    assert len(rows_of(out / "measures.csv")[0]) == 2 + len(expected) + len(record["biases"])
