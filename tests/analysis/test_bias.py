import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
import torch.distributed as dist
from PIL import Image

from dali_foraug.analysis import Estimate, format_bias, measure_bias, plot_bias
from dali_foraug.analysis.bias.intervals import Trials
from dali_foraug.analysis.bias.report import summarise
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack, write_pack
from tests.analysis.known_models import INPUT, BackgroundModel, ObjectModel, UniformModel, saturation
from tests.comparing.worlds import shortcut, write_world

BLUE = torch.tensor([10, 0, 0])


def test_a_model_that_looks_only_at_the_centre(colour_pack):
    report = measure_bias(ObjectModel(slice(32, 64)), colour_pack, measures=["centre"], head="pack", **INPUT)
    assert [cell.value for cell in report.grid] == [0, 0, 0, 0, 1, 0, 0, 0, 0]
    assert report.centre_bias.value == report.centre_bias.high == 1 > report.centre_bias.low > 0.8


def test_a_model_that_looks_only_at_the_background(colour_pack):
    report = measure_bias(
        BackgroundModel(), colour_pack, measures=["background", "focus"], ig_steps=4, draws=3, **INPUT
    )
    assert report.images == 36
    assert report.same_class.value == 1
    assert report.class_images == {"blue": 12, "green": 12, "red": 12}
    assert np.mean([gap.value for gap in report.class_gaps.values()]) == pytest.approx(report.background_gap.value)
    assert report.background_gap.low < 2 / 3 < report.background_gap.high < 0.85
    assert report.focus["grad-cam"].value < 0.01 and report.focus["grad-cam++"].value < 0.01
    assert report.focus["integrated-gradients"].value < 0.01


def test_a_model_that_looks_only_at_the_object(colour_pack, tmp_path):
    model = ObjectModel(least=0.002).train()
    with torch.inference_mode():
        report = measure_bias(model, colour_pack, head="pack", size_factors=[0.01, 2], ig_images=5, ig_steps=4, **INPUT)
    assert model.training
    assert report.background_gap.value == report.centre_bias.value == 0
    assert {factor: estimate.value for factor, estimate in report.sizes.items()} == {0.01: 0, 1: 1, 2: 1}
    assert report.focus_images == {"grad-cam": 36, "grad-cam++": 36, "integrated-gradients": 5}
    for focus in report.focus.values():
        assert 8 < focus.value < 12  # the object covers about a ninth
    plot_bias({"$\\odd$": report, "_other": report}, tmp_path / "bias.png")
    assert Image.open(tmp_path / "bias.png").height > 500


def test_uniform_importance_has_a_focus_of_one(colour_pack):
    methods = ["grad-cam", "grad-cam++"]
    report = measure_bias(UniformModel(), colour_pack, measures=["focus"], focus_methods=methods, **INPUT)
    assert [report.focus[method].value for method in methods] == pytest.approx([1, 1], abs=1e-5)


def test_conditions_share_their_draws(colour_pack):
    model, seen = ObjectModel(), []
    model.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    measure_bias(model, colour_pack, measures=["background"], head="pack", batch_size=64, **INPUT)
    composites = [images for images in seen if len(images) == 36][:2]
    same_class, any_class = (images.amax(1) - images.amin(1) > 0.5 for images in composites)
    assert not torch.equal(*composites)
    assert (same_class & any_class).sum() / (same_class | any_class).sum() > 0.97


def test_a_limit_takes_a_seeded_share_of_each_class_and_keeps_every_background(colour_pack):
    def served(**options):
        model, seen = ObjectModel(), []
        model.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
        report = measure_bias(model, colour_pack, measures=["background"], head="pack", **INPUT, **options)
        return report, seen[-3]

    report, images = served(limit=6)
    assert report.images == 6
    assert saturation(images).sum((2, 3)).argmax(1).tolist() == [0, 0, 1, 1, 2, 2]
    assert torch.equal(images, served(limit=6)[1]) and not torch.equal(images, served(limit=6, seed=1)[1])
    assert served(limit=1000)[0] == served()[0]
    alone = measure_bias(BackgroundModel(), colour_pack, measures=["background"], limit=1, draws=30, **INPUT)
    assert 0.1 < alone.any.value < 0.6


@pytest.mark.parametrize("limit", [None, 4])
def test_a_subset_gives_the_images_and_the_backgrounds(colour_pack, limit):
    def measured(subset):
        options = {"measures": ["background"], "head": "pack", "limit": limit, "draws": 8}
        return measure_bias(BackgroundModel(), colour_pack, subset=subset, **options, **INPUT)

    labels = Pack(colour_pack).split("val").index["label"]
    red = measured(labels == 2)
    assert red.class_images == {"red": limit or 12} and red.any.value == 1 and red.originals is None
    ids = np.flatnonzero(labels > 0)  # one of the green has no foreground
    report = measured(ids)
    assert report.class_images == dict.fromkeys(["green", "red"], (limit or 24) // 2)
    assert report.same_class.value == 1 and 0.25 < report.any.value < 0.75
    assert measured(ids[::-1]) == report


def test_a_subset_without_objects_is_not_blamed_on_the_split(colour_pack):
    has_none = Pack(colour_pack).split("val").index["foreground"]["size"] == 0
    with pytest.raises(UsageError, match="the subset of the val split"):
        measure_bias(BackgroundModel(), colour_pack, subset=has_none, **INPUT)


def test_the_gap_of_each_class(colour_pack):
    model = BackgroundModel()  # which here knows blue by the object too, and so on every background
    model.register_forward_hook(lambda _, inputs, logits: logits + saturation(inputs[0]).amax((2, 3)) * BLUE)
    gaps = measure_bias(model, colour_pack, measures=["background"], draws=4, **INPUT).class_gaps
    assert gaps["blue"].value == 0 < min(gaps["green"].low, gaps["red"].low)


def test_untouched_photos_are_those_of_the_measured_images(colour_pack, caplog):
    model = BackgroundModel()  # which here takes black for green, as only the pack's originals are
    model.register_forward_hook(lambda _, __, logits: logits + torch.tensor([0, 0.01, 0]))
    report = measure_bias(model, colour_pack, measures=[], **INPUT)
    assert (report.originals.value, report.original_images) == (1, 1)
    assert "no original" not in caplog.text
    assert measure_bias(BackgroundModel(), colour_pack, measures=[], **INPUT).originals.value == 0


def test_examples_show_what_is_measured_and_change_no_figure(colour_pack, tmp_path):
    model, seen = ObjectModel(), []
    model.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    options = {"measures": ["background"], "head": "pack", "focus_methods": ["grad-cam"], "limit": 3, **INPUT}
    report = measure_bias(model, colour_pack, examples=tmp_path / "new/examples.png", **options)
    explained, same_class, others, alone, *measured = (images for images in seen if len(images) == 3)
    torch.testing.assert_close([explained, same_class, others, alone], [measured[place] for place in (0, 0, 2, 3)])
    assert report == measure_bias(model, colour_pack, **options)
    pixels = np.array(Image.open(tmp_path / "new/examples.png").convert("RGB"))
    assert all((abs(pixels - 255 * colour).max(2) < 5).sum() > 1000 for colour in np.eye(3))


def test_a_model_that_the_backgrounds_mislead_is_measured_and_not_blamed(colour_pack, caplog):
    model = BackgroundModel()  # which here has learnt each grey with another class, as before a shift
    model.register_forward_hook(lambda _, __, logits: logits.roll(1, 1))
    report = measure_bias(model, colour_pack, measures=["background"], draws=3, **INPUT)
    assert report.same_class.value == 0 and report.shortcut.low < -0.5 < report.shortcut.high
    assert "it leans on the background, which misleads it" in format_bias({"model": report})
    assert not caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "4 outputs, but the pack has 3 classes"),
        ({"measures": ["center"]}, "Choose from background, focus, centre, size"),
        ({"draws": 0}, "^draws is 0"),
        ({"head": "pack", "label_names": "abcd"}, "^head and label_names both"),
        ({"label_names": ["blue"]}, "4 outputs, and its label names are not a list of so many"),
        ({"size_factors": [0]}, "size_factors"),
        ({"examples": "examples.txt"}, "End its name with .png"),
        ({"limit": 0}, "limit is 0"),
        ({"limit": 0.5}, "limit is 0.5. Give a whole number"),
        ({"size_factors": [-1]}, "size_factor"),
    ],
)
def test_refuses_before_the_work(colour_pack, options, message):
    with pytest.raises(UsageError, match=message):
        measure_bias(ObjectModel(), colour_pack, **INPUT, **options)


def test_a_division_by_zero_is_said_plainly(tmp_path):
    wrong = np.zeros(5)
    trials = Trials(wrong[None], np.arange(5)[None])
    report = summarise(trials, trials, [wrong] * 9, {1: wrong, 2: wrong}, {"grad-cam": np.full(5, np.nan)}, wrong, {})
    assert report.centre_bias == report.sizes[2] == report.focus["grad-cam"] == Estimate(None, None, None)
    assert format_bias({"model": report}).count("undefined") == 3
    plot_bias({"model": report}, tmp_path / "bias.svg")


def test_objects_whose_class_has_no_background_are_left_out(tmp_path, caplog):
    write_world(tmp_path, shortcut(8))
    shutil.rmtree(tmp_path / "cut/val/backgrounds/down")
    pack = write_pack(tmp_path / "cut", tmp_path / "odd.pack", originals=tmp_path / "photos")
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))
    report = measure_bias(model, pack, head="pack", measures=["centre"], **INPUT)
    assert report.images == 4 and "leaving out 4 object(s)" in caplog.text
    assert "served as originals" not in caplog.text


def sharded_report(pack):
    measures = ["background", "focus"]
    model = torch.nn.Sequential(torch.nn.Dropout(), BackgroundModel())
    return asdict(
        measure_bias(model, pack, measures=measures, limit=17, ig_images=1, ig_steps=2, batch_size=8, **INPUT)
    )


@pytest.mark.slow
def test_ranks_give_the_report_of_one_process(colour_pack, tmp_path, request):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*launch, "--nproc-per-node=2", "-m", "tests.analysis.test_bias", colour_pack, tmp_path],
        cwd=request.config.rootpath,
        check=True,
    )
    expected = rounded(json.dumps(sharded_report(colour_pack)))
    assert [rounded((tmp_path / f"{rank}.json").read_text()) for rank in "01"] == [expected] * 2


def rounded(text):
    return json.loads(text, parse_float=lambda number: round(float(number), 5))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    with open(f"{sys.argv[2]}/{os.environ['RANK']}.json", "w") as file:
        json.dump(sharded_report(sys.argv[1]), file)
    dist.destroy_process_group()
