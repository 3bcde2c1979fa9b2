import io

import numpy as np
from PIL import Image

from dali_foraug.analysis import BiasReport, Estimate, format_bias, plot_bias
from dali_foraug.analysis.bias.intervals import Trials
from dali_foraug.analysis.bias.report import summarise


def test_one_image_gives_no_interval(tmp_path):
    hit = np.ones(1)
    trials = Trials(hit[None], hit[None])
    report = summarise(
        trials, trials, [hit] * 9, {1: hit, 2: hit}, {"grad-cam": np.array([1.5])}, hit, {"a": np.arange(1)}
    )
    assert report.focus == {"grad-cam": Estimate(1.5, None, None)}
    assert "[" not in format_bias({"model": report})
    plot_bias({"model": report}, tmp_path / "bias.png")
    assert (tmp_path / "bias.png").stat().st_size > 5000


def test_a_notebook_can_show_the_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figure = plot_bias({"$\\odd$": BiasReport(images=2, same_class=Estimate(1, 0, 1))})
    assert Image.open(io.BytesIO(figure._repr_png_())).width > 1000
    assert not list(tmp_path.iterdir())


def test_a_figure_that_rounds_to_zero_has_no_sign():
    report = BiasReport(images=2, same_class=Estimate(1, 1, 1), sizes={2: Estimate(-1e-5, -0.5, 0.5)})
    assert " 0.000 [-0.500, 0.500]" in format_bias({"model": report})


def test_classes_picked_for_their_gap_get_no_interval():
    def table(classes):
        gaps = {f"class\n{number}": Estimate(number / 100, -1, 1) for number in range(classes)}
        text = format_bias({"model": BiasReport(images=2, same_class=Estimate(1, 1, 1), class_gaps=gaps)})
        return [" ".join(line.split()) for line in text.splitlines()[3:-1]]

    assert table(2) == ["gap by class (points)", r"class\n1 1.0 [-100.0, 100.0]", r"class\n0 0.0 [-100.0, 100.0]"]
    assert table(30)[:2] == ["gap, largest 20 of 30 classes (points)", r"class\n29 29.0"]
    assert len(table(30)) == 21
