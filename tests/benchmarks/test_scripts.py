"""The measuring scripts run and report. No test judges a speed."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from dali_foraug import PackError, Recipe
from dali_foraug._support.library import library
from dali_foraug.benchmarks import features, host, scale, training_cost
from dali_foraug.benchmarks.support.cpu_time import cpu_time_in
from dali_foraug.benchmarks.support.host_builtin import TURNS, builtin_host_share
from dali_foraug.benchmarks.support.torch_steps import render_in_torch
from tests import pillow_statement as pillow
from tests.backends.test_fidelity import planned


@pytest.mark.slow
def test_host(seekable_pack, tmp_path):
    # In a process of its own, since it adds up the CPU time of all threads, and other tests leave some behind.
    command = [sys.executable, "-m", host.__name__, str(seekable_pack), "--steps", "2", "--json"]
    figures = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert len(figures) == 11 and np.isfinite(list(figures.values())).all()
    # These hold at any speed: each of the lesser figures is a part of the greater one.
    in_all, under_gil = (value for name, value in figures.items() if name.startswith("built-in on a GPU"))
    median_wait, longest_wait = (value for name, value in figures.items() if name.startswith("next()"))
    assert 0 < under_gil < in_all and 0 < median_wait <= longest_wait


def test_the_hosts_share_includes_every_step_but_the_devices(seekable_pack):
    with (
        cpu_time_in(library(), "read") as reads,
        cpu_time_in(library(), "bind_jpegs") as decoder_binds,
        cpu_time_in(library(), "bind") as binds,
    ):
        builtin_host_share(seekable_pack, batch_size=2, steps=3)
    assert len(reads) >= len(decoder_binds) == len(binds) == 3 * (1 + TURNS)


def test_the_hosts_share_includes_the_checksums(seekable_pack, tmp_path):
    shutil.copytree(seekable_pack, tmp_path / "pack")
    for shard in (tmp_path / "pack").glob("train-*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(PackError, match="do not match their checksum"):
        builtin_host_share(tmp_path / "pack", batch_size=2, steps=3)


@pytest.mark.slow
def test_scale(capsys):
    scale.main(["--images", "5000", "--repeats", "4", "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert figures["5,000 images"]["open, s"] > 0
    assert figures["after 4 loaders"]["files"] <= figures["after 1 loaders"]["files"]


@pytest.mark.slow
def test_training_cost(capsys):
    training_cost.main(["--model", "test_resnet", "--batch-size", "2", "--steps", "1", "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert list(figures) == ["no loader", "dali", "builtin"] and min(figures.values()) > 0


@pytest.mark.slow
@pytest.mark.slow
def test_features(tmp_path):
    # In a process of its own, since Accelerate keeps its settings for a whole process.
    options = ["--inputs", "64px", "--batch-size", "3", "--turns", "1", "--seconds", "0", "--json"]
    printed = subprocess.check_output([sys.executable, "-m", features.__name__, *options], cwd=tmp_path)
    (figures,) = json.loads(printed).values()
    assert len(figures) == 16 and min(figures.values()) > 0


def test_the_torch_peer_does_the_same_work(demo_pack):
    scene, sources = planned(demo_pack, 12)
    canvases, foregrounds = (
        [torch.tensor(image).permute(2, 0, 1) for image in part] for part in zip(*sources, strict=True)
    )
    images = render_in_torch(scene, canvases, foregrounds, Recipe(mean=(0, 0, 0), std=(1, 1, 1)))
    for i, image in enumerate(images):
        assert pillow.psnr(255 * image.permute(1, 2, 0).numpy(), pillow.render(scene, i, *sources[i])[0]) > 35
