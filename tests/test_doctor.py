import io
import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from PIL import Image, JpegImagePlugin

from dali_foraug.cli import main
from dali_foraug.doctor.installation import Installation, clashes
from dali_foraug.doctor.trial import advice, compare, mixed_pack, served, try_decoders
from dali_foraug.pack import Pack

SOUND = Installation("13.0", ["H100"], "2.14.1", "13.0", {"nvidia-dali-cuda130": "2.4.0"}, {"cupy-cuda13x": "14.2.0"})


def test_it_reports_this_installation_and_runs_the_pipeline(capsys):
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["dali"]) == len(report["cupy"]) == 1
    passed = " ".join(each["message"] for each in report["findings"] if each["level"] == "ok")
    assert re.search(r"DALI's decoder on the CPU served [\d,]+ images/s, with (AVX-512|AVX2|portable)", passed)
    assert re.search(r"built-in decoder on the CPU served [\d,]+ images/s, with the same bytes", passed)
    assert "dali-foraug bench" in passed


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
        ({"dali": {}}, "warning", '".[cuda13]"'),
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


@pytest.fixture(scope="module")
def pack():
    with mixed_pack() as path:
        yield path


def test_the_trial_has_64_images_of_every_kind(pack):
    split = Pack(pack).split("train")
    assert split.num_images == 64
    for part in "original", "background":
        photos = [Image.open(io.BytesIO(split.read(row, part))) for row in range(64)]
        assert set(map(JpegImagePlugin.get_sampling, photos)) == {-1, 0, 1, 2}


def test_the_comparison_tells_rounding_from_a_fall_back_and_from_a_shift(pack):
    images, masks, labels = batch = served(pack, "cpu", "builtin").tensors

    def levels(*tensors):
        return [compare(list(tensors), batch, by_nvjpeg=by_nvjpeg).level for by_nvjpeg in (True, False)]

    assert levels(images ^ 1, masks, labels) == ["ok", "problem"]
    assert levels(images, masks, labels) == ["warning", "ok"]
    assert levels(torch.cat([images[:32], images[32:] ^ 1]), masks, labels) == ["warning", "problem"]
    assert levels(images.roll(1, 3), masks, labels) == levels(images, masks ^ 1, labels) == ["problem", "problem"]


def test_the_advice():
    assert advice({"dali": 100, "builtin": 250}).startswith('Use decoder="builtin": it is 2.5x')
    assert advice({"dali": 300, "builtin": 250}).startswith('Use decoder="dali": it is 1.2x')
    assert "about as fast" in advice({"dali": 100, "builtin": 105})
    assert "the only one" in advice({"builtin": 1})


def test_the_nvjpeg_that_is_loaded_is_named_whatever_pip_has(tmp_path):
    library = tmp_path / "libnvjpeg.so.12"
    source = "int nvjpegGetProperty(int kind, int* value) { *value = 12 - 4 * kind; return 0; }"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    program = f"""
import ctypes
from dali_foraug.doctor.installation import loaded_nvjpeg
print(loaded_nvjpeg())
ctypes.CDLL({str(library)!r})
print(loaded_nvjpeg())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"None\n12.8.4 from {library}\n"


@pytest.mark.gpu_dali
def test_both_decoders_pass_on_the_gpu():
    findings = try_decoders(["dali", "builtin"], ["cpu", "cuda"])
    assert [each for each in findings if each.level != "ok"] == []
