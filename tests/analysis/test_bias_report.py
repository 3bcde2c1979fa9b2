import numpy as np

from dali_foraug.analysis import Estimate, format_bias, plot_bias
from dali_foraug.analysis.bias_report import summarise


def test_one_image_gives_no_interval(tmp_path):
    hit = np.ones(1)
    report = summarise(hit, hit, [hit] * 9, {1: hit, 2: hit}, {"grad-cam": np.array([1.5])})
    assert report.focus == {"grad-cam": Estimate(1.5, None, None)}
    assert "[" not in format_bias({"model": report})
    plot_bias({"model": report}, tmp_path / "bias.png")
    assert (tmp_path / "bias.png").stat().st_size > 5000
