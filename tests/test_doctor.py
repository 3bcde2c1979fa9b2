import json
from dataclasses import replace

import pytest

from dali_foraug.cli import main
from dali_foraug.doctor import Installation, clashes, compare, served

SOUND = Installation("13.0", ["H100"], "2.14.1", "13.0", {"nvidia-dali-cuda130": "2.4.0"}, {"cupy-cuda13x": "14.2.0"})


def test_it_reports_this_installation_and_runs_the_pipeline(capsys):
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["dali"]) == len(report["cupy"]) == 1
    assert any(each["level"] == "ok" and "served 48 images" in each["message"] for each in report["findings"])


def test_a_sound_installation_has_no_clash():
    assert clashes(SOUND) == []


@pytest.mark.parametrize(
    ("changes", "level", "message"),
    [
        (
            {"dali": {**SOUND.dali, "nvidia-dali-cuda120": "2.4.0"}},
            "problem",
            "pip uninstall nvidia-dali-cuda130 nvidia",
        ),
        ({"cupy": {**SOUND.cupy, "cupy": "14.2.0"}}, "problem", "CuPy's builds overwrite"),
        ({"dali": {}}, "problem", '".[cuda13]"'),
        ({"cupy": {}}, "problem", "CuPy is missing"),
        ({"cupy": {"cupy-cuda12x": "14.2.0"}}, "warning", "cupy-cuda12x for CUDA 12"),
        ({"driver_cuda": "12.8", "gpus": []}, "problem", "too old for nvidia-dali-cuda130"),
        ({"torch_cuda": None, "gpus": []}, "problem", "CPU build"),
        ({"gpus": []}, "warning", "CUDA_VISIBLE_DEVICES"),
        ({"driver_cuda": None, "gpus": []}, "warning", "no NVIDIA driver"),
    ],
)
def test_clashes(changes, level, message):
    first = clashes(replace(SOUND, **changes))[0]
    assert first.level == level and message in first.message


def test_the_comparison_passes_rounding_and_catches_a_shift(demo_pack):
    images, masks, labels = batches = served(demo_pack, "cpu")
    assert compare([images ^ 1, masks, labels], batches).level == "ok"
    assert compare([images.roll(1, 3), masks, labels], batches).level == "problem"
    assert compare([images, masks ^ 1, labels], batches).level == "problem"
