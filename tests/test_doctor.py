import io
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image, JpegImagePlugin

from dali_foraug._doctor.installation import Installation, clashes
from dali_foraug._doctor.isolation import call_in_subprocess
from dali_foraug._doctor.trial import advice, compare, mixed_pack, served, try_decoders
from dali_foraug.cli import main
from dali_foraug.pack import Pack

SOUND = Installation("13.0", ["H100"], "2.14.1", "13.0", {"nvidia-dali-cuda130": "2.4.0"}, {"cupy-cuda13x": "14.2.0"})


def test_it_reports_this_installation_and_runs_the_pipeline(capsys):
    assert main(["doctor", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["dali"]) == len(report["cupy"]) == 1
    passed = " ".join(each["message"] for each in report["findings"] if each["level"] == "ok")
    assert re.search(r"DALI's decoder on the CPU served [\d,]+ images/s, with (AVX-512|AVX2|portable)", passed)
    assert re.search(r"built-in decoder on the CPU served [\d,]+ images/s, with the same bytes", passed)
    assert "Windows work on the CPU" in passed and "dali-foraug bench" in passed


@pytest.fixture
def windows_crash(tmp_path, monkeypatch):
    """In new processes, DALI's decoder of windows reads address 0."""
    (tmp_path / "sitecustomize.py").write_text(
        "import ctypes\nfrom nvidia.dali import fn\nfn.decoders.image_slice = lambda *_, **__: ctypes.string_at(0)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def findings_on_the_cpu(*decoders):
    return [f"{each.level}: {each.message}" for each in try_decoders(decoders, ["cpu"], seconds=240)]


@pytest.mark.slow
def test_it_survives_a_crash_and_names_the_way_round(windows_crash):
    dali, builtin, windows, which = findings_on_the_cpu("dali", "builtin")
    assert dali == "problem: DALI's decoder on the CPU failed: it was ended by signal 11 (Segmentation fault)."
    assert builtin.startswith("ok: The built-in decoder on the CPU served") and 'decoder="builtin"' in which
    assert re.fullmatch(r"warning: On whole JPEGs.* with the same bytes\. Set FORAUG_DALI_WINDOWS=0\.", windows)


@pytest.mark.slow
def test_windows_that_crash_are_no_problem_while_they_are_off(windows_crash, monkeypatch):
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    dali, windows, _ = findings_on_the_cpu("dali")
    assert dali.startswith("ok: ") and re.fullmatch(r"ok: .*signal 11.* Leave windows off\.", windows)


@pytest.mark.slow
def test_a_failure_on_whole_jpegs_is_not_blamed_on_windows(windows_crash, tmp_path, monkeypatch):
    patch = tmp_path / "sitecustomize.py"
    patch.write_text(patch.read_text().replace("image_slice", "image"))
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    dali, windows = findings_on_the_cpu("dali")
    assert "signal 11" in dali and "those were not tried" in windows


@pytest.mark.parametrize("variable", ["FORAUG_DALI_WINDOWS", "FORAUG_INSTRUCTION_SET"])
def test_a_mistake_in_the_environment_is_named_before_any_trial(variable, monkeypatch, capsys):
    monkeypatch.setenv(variable, "yes")
    assert main(["doctor"]) != 0
    printed = capsys.readouterr()
    assert f"{variable}=yes is not valid" in printed.err and not printed.out


@pytest.mark.slow
def test_it_says_how_to_turn_on_windows_that_work(monkeypatch):
    monkeypatch.setenv("FORAUG_DALI_WINDOWS", "0")
    assert "the same bytes. Windows work on the CPU: set FORAUG_DALI_WINDOWS=1" in findings_on_the_cpu("dali")[1]


@pytest.mark.parametrize(
    ("function", "seconds", "outcome"),
    [
        (partial(os.getenv, "GIVEN"), 240, "a value"),
        (partial(int, "x"), 240, "ValueError: invalid literal"),
        (partial(os._exit, 3), 240, "it exited with status 3"),
        (partial(os._exit, 0), 240, "it exited with status 0"),
        (os.abort, 240, "it was ended by signal 6"),
        (partial(time.sleep, 3600), 1, "it did not end within 1 s"),
    ],
)
def test_a_call_in_another_process_reports_how_it_ended(function, seconds, outcome):
    assert call_in_subprocess(function, seconds=seconds, variables={"GIVEN": "a value"}).startswith(outcome)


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
from dali_foraug._doctor.installation import loaded_nvjpeg
print(loaded_nvjpeg())
ctypes.CDLL({str(library)!r})
print(loaded_nvjpeg())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"None\n12.8.4 from {library}\n"


@pytest.mark.gpu_dali
@pytest.mark.hardware("nvJPEG")
def test_both_decoders_pass_on_the_gpu():
    findings = try_decoders(["dali", "builtin"], ["cpu", "cuda"], seconds=120)
    assert [each for each in findings if each.level != "ok"] == []
