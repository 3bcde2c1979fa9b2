"""Storage that fails, hangs, or has its files replaced during training."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
from nvidia import dali
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from dali_foraug import PackError, Recipe, fn
from dali_foraug._engine.feed import fetch
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack, retries, stalls
from dali_foraug.pack.manifest import encode_manifest
from dali_foraug.pack.ranges import RANGE, locate
from tests.loader.samples import samples

FAILS_WITH_EIO = Path("/proc/self/mem")  # at a shard's small offsets, where nothing is mapped


def open_descriptors(folder):
    found = {int(link.name): link.resolve() for link in Path("/proc/self/fd").iterdir() if link.exists()}
    return [number for number, path in found.items() if path.parent == folder and path.suffix == ".tar"]


@contextmanager
def outage(pack):
    """Every read of a shard fails, also through the descriptors that are open. Those stay bad, as stale ones do."""
    shards, descriptors = list(pack.glob("*.tar")), open_descriptors(pack)
    for shard in shards:
        shard.rename(shard.with_suffix(".away"))
        shard.symlink_to(FAILS_WITH_EIO)
    with FAILS_WITH_EIO.open("rb") as failing:
        for descriptor in descriptors:
            os.dup2(failing.fileno(), descriptor)
    try:
        yield
    finally:
        for shard in shards:
            shard.with_suffix(".away").replace(shard)


def test_a_passing_fault_is_logged_and_costs_no_sample(small, new_copy, decoder, caplog):
    expected, loader = small(new_copy), small(new_copy, decoder=decoder)
    assert samples(loader) == samples(expected)
    expected, served = [samples(expected) for _ in range(5)], []
    with outage(new_copy):
        trainer = threading.Thread(target=lambda: served.extend(samples(loader) for _ in range(5)))
        trainer.start()
        while "Input/output error. Retrying" not in caplog.text:
            time.sleep(0.01)
    trainer.join()
    assert served == expected
    assert ".tar again after" in caplog.text


@pytest.mark.parametrize("same_iterator", [False, True])
def test_a_long_outage_blames_the_storage_and_the_epoch_goes_on(small, new_copy, decoder, monkeypatch, same_iterator):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.02)
    with small(new_copy, batch_size=1) as sound:
        expected = samples(sound)
    loader = small(new_copy, decoder=decoder, batch_size=1, prefetch=1)
    batches = iter(loader)
    served = samples(islice(batches, 2))
    with outage(new_copy):
        with pytest.raises(PackError, match=r"\.tar: Input/output error\. That is a fault of the storage, not of"):
            for batch in batches:
                served += samples([batch])
        assert loader.state_dict()["position"] == len(served)
    assert (served + samples(batches if same_iterator else loader), loader.epoch) == (expected, 1)


def test_the_reader_goes_on_after_an_outage(new_copy, decoder, monkeypatch):
    def pipeline():
        with (built := dali.Pipeline(1, 1, None)):
            built.set_outputs(*fn.reader(new_copy, recipe=Recipe(image_size=8), epochs=9, decoder=decoder))
        return built

    def image_from(running):
        return running.run()[0].at(0).tobytes()

    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.02)
    faulty = pipeline()
    served = [image_from(faulty)]
    with outage(new_copy), pytest.raises(PackError, match="fault of the storage"):
        while True:
            served.append(image_from(faulty))
    served += [image_from(faulty) for _ in range(10)]
    sound = pipeline()
    assert served == [image_from(sound) for _ in served]


@pytest.mark.parametrize("beside", ["an iterator", "another source"])
def test_a_reader_that_dali_cannot_resume_says_so_from_then_on(new_copy, monkeypatch, beside):
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0.02)
    with (pipeline := dali.Pipeline(1, 1, None)):
        images, _ = fn.reader(new_copy, recipe=Recipe(image_size=8), epochs=9, start_epoch=5)
        others = [dali.fn.external_source(lambda: np.zeros((1, 1)))] if beside == "another source" else []
        pipeline.set_outputs(images, *others)
    take = pipeline.run if others else DALIGenericIterator(pipeline, ["images"]).__next__
    take()
    with outage(new_copy), pytest.raises(PackError, match="new pipeline, with start_epoch=5"):
        while True:
            take()
    with pytest.raises(PackError, match="new pipeline"):
        take()


@pytest.mark.parametrize("is_fresh", [False, True])
def test_a_failure_ahead_of_the_trainer_is_an_error_only_if_it_is_fresh(
    small, new_copy, decoder, monkeypatch, is_fresh
):
    has_failed, read_error, minute = threading.Event(), fetch.read_error, retries.RETRY_SECONDS
    monkeypatch.setattr(fetch, "read_error", lambda *arguments: has_failed.set() or read_error(*arguments))
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)  # so a read gives up at once, and any wait for it is a long one
    with small(new_copy, batch_size=1) as sound:
        expected = samples(sound)
    loader = small(new_copy, decoder=decoder, batch_size=1, prefetch=1)
    batches = iter(loader)
    served = samples(islice(batches, 1))
    loader.peek()
    with outage(new_copy):
        served += samples(islice(batches, 1))  # which the peek has made ready, and makes room for a read that fails
        assert has_failed.wait(60)
    if is_fresh:
        with pytest.raises(PackError, match="fault of the storage"):
            for batch in batches:
                served += samples([batch])
    monkeypatch.setattr(retries, "RETRY_SECONDS", minute)
    assert served + samples(batches) == expected


def hang(pack):
    """Opening a pipe waits for a writer, as a read does for a server that is gone."""
    for shard in pack.glob("*.tar"):
        shard.unlink()
        os.mkfifo(shard)


def test_a_read_that_hangs_is_named_and_the_loader_still_closes(small, new_copy, decoder, monkeypatch, caplog):
    def close_once_named():
        while not caplog.text.count("Still waiting for"):
            time.sleep(0.01)
        loader.close()

    monkeypatch.setattr(stalls, "STALL_SECONDS", 0.2)
    loader = small(new_copy, decoder=decoder)
    hang(new_copy)
    threading.Thread(target=close_once_named).start()
    with pytest.raises(UsageError, match="closed"):
        next(iter(loader))
    assert f"Still waiting for {new_copy}/train-" in caplog.text and ".tar" in caplog.text
    for shard in new_copy.glob("*.tar"):  # frees the readers, which then find no file
        writer = os.open(shard, os.O_RDWR)
        shard.unlink()
        os.close(writer)


HUNG_TRAINER = """
import ctypes, os, signal, sys
from nvidia import dali
from dali_foraug import ForAugLoader, fn
from dali_foraug.pack import stalls
pack, decoder, action = sys.argv[1:]
build = lambda: ForAugLoader(pack, batch_size=2, epochs=9, device="cpu", decoder=decoder)
loader = build()
with (pipeline := dali.Pipeline(1, 1, None)):
    pipeline.set_outputs(*fn.reader(pack, epochs=9, decoder=decoder))
signal.signal(signal.SIGTERM, lambda *_: (print(loader.state_dict()["position"]), loader.close(), sys.exit(3)))
stalls.STALL_SECONDS = 0.2
ctypes.c_int.in_dll(ctypes.CDLL(os.environ["LD_PRELOAD"]), "hangs").value = 1
eval(action)
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    built, source = tmp_path_factory.mktemp("shim") / "faulty_reads.so", Path(__file__).with_name("faulty_reads.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", built, "-ldl"], check=True)
    return str(built)


def python(*arguments, root, **environment):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(root)]))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": "/"}
    return subprocess.Popen(
        [sys.executable, *arguments], env={**os.environ, "PYTHONPATH": path, **environment}, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("decoder", "action", "sent", "outcome"),
    [
        ("dali", "list(loader)", signal.SIGINT, (-signal.SIGINT, "")),
        ("builtin", "list(loader)", signal.SIGTERM, (3, "0\n")),
        ("dali", "pipeline.run()", signal.SIGINT, (-signal.SIGINT, "")),
        ("builtin", "build()", signal.SIGINT, (-signal.SIGINT, "")),
        ("builtin", "loader.dataset[0]", signal.SIGINT, (-signal.SIGINT, "")),
    ],
)
def test_one_signal_ends_a_process_whose_reads_hang(seekable_pack, shim, pytestconfig, decoder, action, sent, outcome):
    arguments = ["-c", HUNG_TRAINER, seekable_pack, decoder, action]
    with python(*arguments, root=pytestconfig.rootpath, LD_PRELOAD=shim) as process:
        try:
            assert any(f"Still waiting for {seekable_pack}" in line for line in process.stderr)
            process.send_signal(sent)
            printed, _ = process.communicate(timeout=20)
        finally:
            process.kill()
    assert (process.returncode, printed) == outcome


@pytest.mark.slow
def test_three_ranks_serve_every_sample_once_under_random_faults(small, seekable_pack, pytestconfig, shim):
    arguments = ["-m", "tests.loader.soaked_rank", seekable_pack]
    ranks = [
        python(*arguments, decoder, root=pytestconfig.rootpath, LD_PRELOAD=shim, RANK=str(rank), WORLD_SIZE="3")
        for rank, decoder in enumerate(["dali", "builtin", "builtin"])
    ]
    outputs = [rank.communicate(timeout=300) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0] * 3, outputs[0][1][-2000:]
    reports = [json.loads(printed) for printed, _ in outputs]
    assert all(report["faults"] > 100 and report["errors"] > 0 for report in reports), reports
    sound = small(seekable_pack, epochs=len(reports[0]["epochs"]))
    for by_rank in zip(*(report["epochs"] for report in reports), strict=True):
        served = [(i, bytes.fromhex(pixels)) for rank in by_rank for i, pixels in rank]
        assert sorted(served) == sorted(samples(sound))


def copy_by_rename(source, target):
    """As rsync does."""
    os.replace(shutil.copy(source, f"{target}.new"), target)


@pytest.mark.parametrize("copy", [shutil.copy, copy_by_rename])
@pytest.mark.parametrize("name", ["train-index.npy", "*.tar"])
def test_a_file_cut_short_in_use_is_an_error_until_it_is_whole(small, seekable_pack, new_copy, decoder, name, copy):
    loader = small(new_copy, decoder=decoder, batch_size=2, epoch_size=400)  # more steps than are planned at once
    batches = iter(loader)
    served = samples(islice(batches, 20))
    for path in new_copy.glob(name):
        os.truncate(path, 0)  # the first thing that cp does
    with pytest.raises(PackError, match=r"changed while it was in use|ends early"):
        for batch in batches:
            served += samples([batch])
    shutil.copytree(seekable_pack, new_copy, copy_function=copy, dirs_exist_ok=True)
    assert served + samples(batches) == samples(small(seekable_pack, batch_size=2, epoch_size=400))


def test_many_loaders_keep_at_most_half_of_the_allowed_files_open(new_copy, monkeypatch):
    split, ranges, data = Pack(new_copy).split("train"), np.zeros(1, RANGE), np.empty(1 << 20, np.uint8)
    locate(ranges, split.rows([0])["original"])
    monkeypatch.setattr(resource, "getrlimit", lambda _: (8, 8))
    storages = [Pack(new_copy).storage("train") for _ in range(20)]
    assert all(storage.read_ranges(ranges, data) for storage in storages)
    assert len(open_descriptors(new_copy)) <= 4  # fewer if other tests' loaders still hold some


@pytest.mark.parametrize("is_staged", [False, True])
def test_a_loader_of_many_packs_keeps_a_quarter_of_the_allowed_files_open(small, new_copy, monkeypatch, is_staged):
    manifest = Pack(new_copy).manifest
    packs = [shutil.copytree(new_copy, new_copy.with_name(f"{number}.pack")) for number in range(20)]
    for number, pack in enumerate(packs):
        (pack / "manifest.json").write_bytes(encode_manifest(replace(manifest, copy_of=[str(number)])))
    with small(packs, decoder="builtin") as unlimited:
        expected = samples(unlimited)
    if is_staged:
        pytest.importorskip("fsspec")
        packs = [pack.as_uri() for pack in packs]
    monkeypatch.setenv("FORAUG_CACHE_DIR", str(new_copy.with_name("cache")))
    monkeypatch.setattr(resource, "getrlimit", lambda _: (64, 64))

    def open_files():
        return {(file.fd, file.path) for file in psutil.Process().open_files() if str(new_copy.parent) in file.path}

    before = open_files()
    assert samples(small(packs, decoder="builtin")) == expected
    assert 0 < len((open_files() & open_files()) - before) <= 16  # twice, to leave out reads that are under way
