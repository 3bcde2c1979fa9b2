"""Runs that are killed, run out of room, or meet another run or another pack."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from dali_foraug.errors import PackError, UsageError
from dali_foraug.pack import Pack, verify_pack, write_pack
from tests.pack.pictures import contents, draw_fornet, photo, save


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A source of several shards, and its pack."""
    root = tmp_path_factory.mktemp("large")
    fornet, _ = draw_fornet(root, train=150)
    return fornet, write_pack(fornet, root / "pack")


def start(source, target, *words):
    command = [sys.executable, "-m", "dali_foraug", "pack", source, target, "--workers", "1", *words]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def pause_after_a_shard(process, target):
    while not any(path.stat().st_size for path in target.glob("unfinished/*.json")):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    process.send_signal(signal.SIGSTOP)


def shard_times(folder):
    return {path.stat().st_mtime_ns for path in folder.rglob("*.tar")}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "interrupt", "kill the worker"])
def test_a_stopped_run_leaves_no_pack_and_no_process_and_resumes(large, tmp_path, how):
    source, expected = large
    target = tmp_path / "pack"
    with start(source, target) as process:
        pause_after_a_shard(process, target)
        (worker,) = psutil.Process(process.pid).children()
        if how == "kill the worker":
            worker.kill()
        else:
            process.send_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        errors = process.communicate(timeout=60)[1]  # the worker shares stderr, so this waits for it too
    assert process.returncode != 0
    assert {"kill": "", "interrupt": "interrupted", "kill the worker": "while converting"}[how] in errors
    assert "Traceback" not in errors
    with pytest.raises(PackError, match=r"unfinished pack.*again"):
        Pack(target)
    before = shard_times(target)
    write_pack(source, target)
    assert contents(target) == contents(expected.path)
    assert before & shard_times(target)


def test_a_second_run_on_the_same_target_is_refused(large, tmp_path):
    source, expected = large
    with start(source, tmp_path / "pack") as first:
        pause_after_a_shard(first, tmp_path / "pack")
        try:
            with pytest.raises(UsageError, match=r"another .* is writing"):
                write_pack(source, tmp_path / "pack", max_side=8)
        finally:
            first.send_signal(signal.SIGCONT)
    assert first.returncode == 0
    assert contents(tmp_path / "pack") == contents(expected.path)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_gets_a_warning(drawn, clean_pack, tmp_path, monkeypatch, caplog, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    assert contents(write_pack(drawn[0], tmp_path / "pack", originals=drawn[1]).path) == contents(clean_pack.path)
    assert "cannot lock" in caplog.text


def test_a_write_that_fails_is_one_line_and_resumes(large, tmp_path):
    source, expected = large
    limit = max(path.stat().st_size for path in expected.split("train").shard_paths) - 1
    with start(source, tmp_path / "pack") as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        *_, overview, line = process.communicate()[1].splitlines()
    assert process.returncode == 1 and overview.startswith("3 classes")
    assert "cannot write" in line and "resume" in line
    assert contents(write_pack(source, tmp_path / "pack").path) == contents(expected.path)


@pytest.mark.parametrize("replacing", [False, True])
def test_a_kill_between_any_two_of_the_last_steps_is_safe(drawn, pack_copy, tmp_path, monkeypatch, replacing):
    source = drawn[0] / "train"
    target = pack_copy if replacing else tmp_path / "pack"
    states = []

    def with_snapshot(step):
        def run(path, *args, **options):
            if path.exists():
                states.append(shutil.copytree(target, tmp_path / f"state{len(states)}"))
            return step(path, *args, **options)

        return run

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", with_snapshot(Path.rename))
        patch.setattr(Path, "unlink", with_snapshot(Path.unlink))
        write_pack(source, target, overwrite=replacing)
    unfinished = [state for state in states if not (state / "manifest.json").exists()]
    assert 4 <= len(unfinished) < len(states)
    for state in states:
        if state in unfinished:
            write_pack(source, state, overwrite=replacing)
            assert contents(state) == contents(target)
            assert shard_times(state) == shard_times(target)
        assert verify_pack(state) == []


@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["replace", "remove", "skip"])
def test_after_a_bad_file_most_shards_are_kept(large, tmp_path, remedy):
    source = shutil.copytree(large[0], tmp_path / "source")
    bad = save(photo(), source / "train/backgrounds/disc/train10 copy.JPEG")
    bad.write_bytes(b"")
    with pytest.raises(UsageError, match="train10 copy"):
        write_pack(source, tmp_path / "pack")
    before = shard_times(tmp_path / "pack")
    if remedy == "replace":
        save(photo(), bad)
    elif remedy == "remove":
        bad.unlink()
    pack = write_pack(source, tmp_path / "pack", skip_bad=remedy == "skip")
    assert len(before) > 5
    assert len(before - shard_times(pack.path)) == (remedy != "skip")
    assert pack.fingerprint == write_pack(source, tmp_path / "fresh", skip_bad=True).fingerprint


def test_work_done_with_other_options_is_not_reused(drawn, tmp_path):
    fornet, _ = drawn
    (fornet / "val/backgrounds/disc/val0.JPEG").write_bytes(b"")
    with pytest.raises(UsageError):
        write_pack(fornet, tmp_path / "pack")
    pack = write_pack(fornet, tmp_path / "pack", max_side=12, skip_bad=True)
    assert set(pack.split("train").index["background"]["width"]) == {12}


def test_an_existing_pack_stays_until_its_replacement_is_complete(drawn, pack_copy):
    fornet, _ = drawn
    before = contents(pack_copy)
    with pytest.raises(UsageError, match=r"already holds a pack.*--overwrite"):
        write_pack(fornet, pack_copy)
    assert contents(pack_copy) == before
    (fornet / "train/backgrounds/disc/train0.JPEG").write_bytes(b"")
    with pytest.raises(UsageError, match="cannot use"):
        write_pack(fornet, pack_copy, overwrite=True)
    assert before.items() <= contents(pack_copy).items()
    assert verify_pack(pack_copy) == []
    write_pack(fornet / "val", pack_copy, overwrite=True)
    assert sorted(os.listdir(pack_copy)) == ["manifest.json", "val-000000.tar", "val-index.npy", "val-keys.bin"]


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "train-000000.tar", "unfinished/novel.txt", ""])
def test_other_files_are_never_overwritten(drawn, tmp_path, name):
    path = tmp_path / "target" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("precious")
    with pytest.raises(UsageError, match="Choose"):
        write_pack(drawn[0], tmp_path / "target", overwrite=True)
    assert path.read_text() == "precious"
