import json
import multiprocessing
import socket
import subprocess
import sys
from statistics import median

import numpy as np
import pytest
from PIL import Image

from dali_foraug import demo
from dali_foraug._support.instruction_set import VARIABLE
from dali_foraug.benchmarks.harness.chart import save_chart
from dali_foraug.benchmarks.harness.report import format_report
from dali_foraug.benchmarks.harness.verdicts import faster_decoder, noise_warnings, verdict
from dali_foraug.cli import main
from dali_foraug.pack import write_pack

QUICK = ["--device", "cpu", "--seconds", "0", "--batch-size", "2"]


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    """It has no originals, and its backgrounds were shrunk."""
    return str(write_pack(demo.FORNET, tmp_path_factory.mktemp("bench") / "pack", max_side=128).path)


@pytest.mark.slow
def test_the_demo_with_a_chart_and_a_missing_peer(tmp_path, monkeypatch, capfd):
    (tmp_path / "timm.py").write_text("raise ModuleNotFoundError(name='timm')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv(VARIABLE, "portable")
    chart = tmp_path / "chart.PNG"
    options = [
        "--only",
        "ours,builtin,torchvision",
        "--only",
        "timm,decode",
        "--turns",
        "2",
        "--chart",
        str(chart),
        "--json",
    ]
    assert main(["bench", *QUICK, *options]) == 0
    assert not multiprocessing.active_children()

    output, log = capfd.readouterr()
    assert "turn 5 of 15, warm: ours\n" in log and "\r" not in log
    report = json.loads(output)
    results = report["contenders"]
    assert [result["status"] for result in results.values()] == ["ok", "ok", "ok", "skipped", "ok"]
    assert {"torch", "dali-foraug", "pillow"} <= report["versions"].keys()
    for name in "ours", "torchvision", "decode":
        result, warm = results[name], results[name]["warm"]
        assert len(warm["turns"]) == 2 and result["training"] is None and result["peak_gpu_bytes"] is None
        assert min(result["first_batch_seconds"], result["peak_host_bytes"], warm["cpu_seconds_per_image"]) > 0
        rates = {ours: results[ours]["warm"]["images_per_second"] for ours in ("ours", "builtin")}
        assert warm["speedup_of"] == pytest.approx(
            {ours: rate / warm["images_per_second"] for ours, rate in rates.items()}
        )
        assert (result["cold"] is None) == (name == "decode")
    if report["data"]["file_system"] in ("ext4", "xfs"):
        assert all(results[name]["cold"]["storage_bytes_per_image"] > 0 for name in ("ours", "torchvision"))

    with Image.open(chart) as image:
        assert (0x00, 0x72, 0xB2) in {colour for _, colour in image.convert("RGB").getcolors(1 << 20)}
    table = format_report(report)
    assert report["verdict"].startswith("The turns were too few to choose a decoder")
    assert " ".join(table.split()).endswith(f"Verdict: {report['verdict']}")
    assert report["hardware"]["instruction_set"] == "portable" and "running our portable code" in table
    assert "timm skipped: timm is not installed" in table and "Cold page cache" in table
    assert f"{results['torchvision']['warm']['speedup_of']['ours']:.2f}x" in table

    report["warnings"], results["timm"] = ["It was noisy."], {"status": "failed", "reason": "no $TMP or $HOME"}
    save_chart(report, tmp_path / "chart.svg")
    for text in format_report(report), (tmp_path / "chart.svg").read_text():
        assert "Warning: It was noisy." in text and "Warning: timm failed: no $TMP or $HOME" in text
        assert "Verdict: The turns were too few" in text


@pytest.mark.slow
def test_two_ranks_train_a_model_and_print_one_report(pack, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    options = ["--only", "ours,ours-1,dali", "--model", "test_resnet", "--turns", "1", "--cold-turns", "0", "--json"]
    command = [sys.executable, "-m", *torchrun, "-m", "dali_foraug", "bench", pack, *QUICK, *options]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr

    report = json.loads(finished.stdout)
    results = report["contenders"]
    assert report["settings"]["ranks"] == 2
    assert 0 < results["ours"]["training"]["wait_share"] < 1 and results["ours"]["cold"] is None
    assert results["ours-1"]["reason"] == "the pack has no originals"
    assert "--originals" in results["dali"]["reason"]
    table = " ".join(format_report(report).split())
    assert "Training test_resnet" in table and "at most 128 px: 6 of 6 backgrounds" in table
    assert "may or may not keep test_resnet fed" in report["verdict"]
    save_chart(report, tmp_path / "chart.svg")
    assert "waiting for data" in (tmp_path / "chart.svg").read_text()


def test_format_1_leaves_the_built_in_decoder_out(drawn_pack, capfd):
    assert main(["bench", str(drawn_pack), *QUICK, "--only", "builtin"]) == 1
    assert "builtin skipped: the pack is in format 1: copy it with dali-foraug pack OLD NEW" in capfd.readouterr().out


def test_a_url_is_sent_to_stage(capfd):
    assert main(["bench", "http://127.0.0.1:9/a.pack"]) == 1
    assert "dali-foraug stage URL" in capfd.readouterr().err


def turns_of(**rates):
    return {
        name: {"warm": {"turns": turns, "images_per_second": median(turns), "spread": np.ptp(turns) / median(turns)}}
        for name, turns in rates.items()
    }


@pytest.mark.parametrize(
    ("builtin", "faster"), [([140, 150, 160], "builtin"), ([40, 50, 60], "dali"), ([105, 150, 160], None)]
)
def test_a_decoder_is_faster_only_if_all_its_turns_are(builtin, faster):
    decoders = faster_decoder(turns_of(ours=[90, 100, 110], builtin=builtin))
    assert decoders == {"faster": faster, "builtin_over_dali": builtin[1] / 100}


def steady(rate):
    return [0.9 * rate, rate, 1.1 * rate]


@pytest.mark.parametrize(
    ("rates", "sentence"),
    [
        (
            {"ours": steady(100), "builtin": steady(200), "timm": steady(20), "dali": steady(50), "decode": steady(99)},
            'Use decoder="builtin" here (2.0x as fast as the other): '
            "with it the loader is 4.0x as fast as the best peer, dali.",
        ),
        (
            {"ours": steady(100), "ours-1": steady(900), "builtin": steady(25), "ffcv": [150, 200, 250]},
            'Use decoder="dali" here (4.0x as fast as the other): '
            "with it the loader has only roughly 50% of the speed of the best peer, ffcv.",
        ),
        (
            {"ours": steady(100), "builtin": steady(110), "fn": steady(300), "dali": steady(100)},
            'The turns were too noisy to choose a decoder: with decoder="builtin" the loader measured 1.1x the speed '
            "of the best peer, dali, in turns too noisy to tell which is faster.",
        ),
        (
            {"ours": [300], "builtin": [100], "dali": [100]},
            'The turns were too few to choose a decoder: with decoder="dali" the loader measured 3.0x the speed '
            "of the best peer, dali, in turns too few to tell which is faster.",
        ),
        (
            {"ours-1": steady(100)},
            'This run did not compare the decoders: with decoder="dali" the loader had no peer to compare with.',
        ),
        ({"dali": steady(100)}, "This run measured none of dali-foraug's loaders, so it says nothing of them."),
    ],
)
def test_the_verdict_says_only_what_the_turns_show(rates, sentence):
    assert verdict(turns_of(**rates), None) == sentence


@pytest.mark.parametrize(
    ("shares", "ending"),
    [
        ([0, 0.01, 0.02], "and keeps vit fed (it waits for data 1.0% of the time)."),
        ([0.04, 0.2, 0.3], "and does not keep vit fed (it waits for data 20.0% of the time)."),
        ([0, 0.01, 0.3], "not keep vit fed (it waits for data 1.0% of the time, in turns too noisy to tell)."),
    ],
)
def test_the_verdict_says_whether_the_model_is_fed(shares, ending):
    results = turns_of(builtin=steady(100))
    results["builtin"]["training"] = {"wait_share": median(shares), "wait_shares": shares}
    assert verdict(results, "vit").endswith(ending)


def test_noisy_turns_get_a_warning():
    assert not list(noise_warnings(turns_of(ours=[90, 100, 110])))
    (warning,) = noise_warnings(turns_of(ours=[90, 100, 110], timm=[60, 100, 116]))
    assert "(timm by 56%)" in warning


@pytest.mark.slow
def test_dino_runs_only_the_contenders_that_can_do_it(capfd):
    assert main(["bench", *QUICK, "--recipe", "dino", "--turns", "1", "--cold-turns", "0", "--json"]) == 0
    report = json.loads(capfd.readouterr().out)
    statuses = {name: result["status"] for name, result in report["contenders"].items()}
    assert statuses == dict.fromkeys(["ours-1", "builtin-1", "torchvision", "dali-dino"], "ok")
    assert report["verdict"].startswith("The turns were too few to choose a decoder")
    assert format_report(report).startswith("dino at 2 views of 224 and 8 views of 96 px")


def test_a_contender_that_crashes_is_reported(pack, tmp_path, monkeypatch, capfd):
    (tmp_path / "torchvision.py").write_text("import os; os._exit(7)")
    monkeypatch.syspath_prepend(tmp_path)
    assert main(["bench", pack, *QUICK, "--only", "pillow"]) == 1
    assert "pillow failed: its process ended with status 7" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--batch-size", "7"], "6 training images do not fill a batch of 7"),
        (["--only", "dali-rand"], "dali-rand does only randaugment"),
        (["--recipe", "dino", "--only", "timm"], "timm does only 3-augment or randaugment"),
        (["--recipe", "dino", "--model", "resnet18"], "--model trains on one view"),
        (["--recipe", "dino", "--fornet", str(demo.FORNET)], "--fornet is for recombining"),
        (["--cores", "100000"], "--cores 100000 is more than"),
        (["--model", "resnet0"], "'resnet0' is not one of timm's"),
        (["--chart", "chart.txt"], "cannot save the chart as chart.txt"),
        (["--hw-decoder-load", "0.5"], "this run is on the CPU"),
        (["--originals", "nowhere"], "nowhere does not exist"),
        (["--originals", str(demo.FORNET)], "holds ForNet's folders. Give it as --fornet"),
        (["--originals", str(demo.ORIGINALS / "val")], "has no train split"),
        (["--fornet", str(demo.ORIGINALS)], "lacks the folders train/foregrounds"),
    ],
)
def test_bad_input_is_refused_in_one_line(options, message, pack, capsys):
    assert main(["bench", pack, "--device", "cpu", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_bad_instruction_set_is_refused_before_any_turn(pack, monkeypatch, capsys):
    monkeypatch.setenv(VARIABLE, "mmx")
    assert main(["bench", pack, *QUICK]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{VARIABLE}=mmx is not valid" in line


def test_folders_without_a_pack_are_refused(capsys):
    assert main(["bench", "--originals", str(demo.ORIGINALS)]) == 1
    assert "go with a pack" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--only=fastest", "--turns=0", "--seconds=nan", "--seconds=inf", "--cores=1.5"])
def test_bad_values_name_their_option(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", option])
    assert f"argument {option.partition('=')[0]}" in capsys.readouterr().err
