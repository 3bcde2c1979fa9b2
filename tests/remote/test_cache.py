"""A cache that is shared, that has no locks, or that is cleared."""

import errno
import gc
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from dali_foraug.cli import main
from dali_foraug.pack import Pack, verify_pack
from dali_foraug.pack.locks import ORIGIN_NAME
from tests.remote.servers import files_of, start_rank, wait_until

SHARD = "train-000000.tar"


def stage(url, cache):
    pack = Pack(url, cache_dir=cache)
    pack.stage(*pack.splits, in_job=False)
    return pack.path


def clear(cache, *fingerprints):
    gc.collect()
    return main(["cache", "--cache-dir", str(cache), "--clear", *fingerprints])


def refuse_locks(monkeypatch, code=errno.ENOSYS):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)


AS_USERS = """
import os, pathlib, sys
from dali_foraug.pack import Pack
url, cache, own = sys.argv[1:]
Pack(url, cache_dir=own).split("val")  # imports all that the users may be unable to read
from dali_foraug.pack.remote.clearing import staged_packs
def as_user(user, work):
    if not os.fork():
        os.setgroups([61000]), os.setgid(user), os.setuid(user), os.umask(0o077)
        print(work(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
as_user(61001, lambda: Pack(url, cache_dir=cache).split("train").name)
as_user(61002, lambda: [Pack(url, cache_dir=cache).split(name).name for name in ("train", "val")])
as_user(61003, lambda: [pack.clear() for pack in staged_packs(pathlib.Path(cache))])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as several users needs root")
@pytest.mark.parametrize("mode", [0o2770, 0o770])
def test_all_of_a_group_stage_read_and_clear_in_its_folder(url, cache, mode):
    with TemporaryDirectory(dir="/tmp") as folder:
        os.chown(folder, 0, 61000)
        os.chmod(folder, mode)
        command = [sys.executable, "-c", AS_USERS, url, f"{folder}/cache", cache]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TMPDIR": folder})
        assert done.stdout.splitlines() == ["train", "['train', 'val']", "[None]"], done.stderr
        assert not os.listdir(f"{folder}/cache")


def test_a_private_cache_stays_private(url, cache):
    cache.mkdir(0o755)
    umask = os.umask(0o077)
    try:
        stage(url, cache)
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o077 for path in cache.rglob("*")} == {0}


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_jobs_without_locks_do_not_spoil_each_others_downloads(web, url, served, cache, monkeypatch, code):
    refuse_locks(monkeypatch, code)
    web.faults[SHARD] = ["hold"]
    with ThreadPoolExecutor() as jobs:
        try:
            slow = jobs.submit(stage, url, cache)
            wait_until(lambda: SHARD in web.requests)
            assert files_of(folder := stage(url, cache)) == files_of(served)
        finally:
            web.release.set()
    assert slow.result() == folder and files_of(folder) == files_of(served)
    assert {path.suffix for path in folder.glob("downloading/*")} == {".lock"}


def test_packs_are_listed_and_cleared_one_or_all(url, drawn_pack, cache, capsys):
    first, second = stage(f"{url}?token=hunter2", cache), stage(drawn_pack.as_uri(), cache)
    gc.collect()
    assert main(["cache", "--cache-dir", str(cache)]) == 0
    listing = capsys.readouterr().out
    assert all(str(each) in listing for each in (first, second, url, drawn_pack.as_uri()))
    assert "hunter2" not in listing and "in use" not in listing
    assert clear(cache, first.name[:16], "../served") == 1 and first.exists()
    assert clear(cache, first.name[:16]) == 0 and list(cache.iterdir()) == [second]
    assert clear(cache) == 0 and not list(cache.iterdir())
    assert verify_pack(stage(url, cache)) == []


def test_clearing_leaves_all_that_is_the_users(url, served, drawn_pack, cache):
    folder, linked = stage(url, cache), stage(drawn_pack.as_uri(), cache)
    linked.symlink_to(linked.rename(cache.with_name("moved")))
    for name in "my.pack", "0" * 64:
        shutil.copytree(folder, cache / name)
    own = [cache / "notes.txt", folder / "train-000009.tar", folder / "downloading" / f"{SHARD}.mine"]
    for path in own:
        path.write_text("mine")
    assert clear(cache) == 0
    assert sorted(path for path in folder.rglob("*") if path.is_file()) == sorted(own[1:]) and own[0].exists()
    assert all(verify_pack(path) == [] for path in (cache / "my.pack", cache / ("0" * 64), linked))


@pytest.mark.parametrize("way", ["url", "folder", "split alone", "pickle"])
def test_a_pack_is_kept_while_it_is_open(url, served, cache, capsys, way):
    folder = stage(url, cache)
    held = {
        "url": lambda: Pack(url, cache_dir=cache),
        "folder": lambda: Pack(folder),
        "split alone": lambda: Pack(folder).split("val"),
        "pickle": lambda: pickle.loads(pickle.dumps(Pack(url, cache_dir=cache))),
    }[way]()
    assert clear(cache) == 1 and f"{folder} is in use" in capsys.readouterr().err
    assert files_of(folder) == files_of(served)
    del held
    assert clear(cache) == 0 and not folder.exists()


def test_a_download_is_kept_until_its_process_is_killed(web, url, cache):
    web.faults[SHARD] = ["hold"]
    with start_rank(url, cache) as rank:
        wait_until(lambda: SHARD in web.requests)
        status = clear(cache)
        rank.kill()
    assert status == 1 and clear(cache) == 0 and not list(cache.iterdir())


@pytest.mark.parametrize("reason", ["cannot be locked", "reach no other node", "an earlier release"])
def test_a_pack_whose_jobs_cannot_be_seen_is_kept(url, served, cache, monkeypatch, capsys, reason):
    folder = stage(url, cache)
    if reason == "cannot be locked":
        refuse_locks(monkeypatch)
    elif reason == "an earlier release":
        (folder / ORIGIN_NAME).unlink()
    else:
        device, read_text = folder.stat().st_dev, Path.read_text
        mount = f"36 25 {os.major(device)}:{os.minor(device)} / /scratch rw - lustre mds:/scratch rw,localflock\n"
        monkeypatch.setattr(
            Path, "read_text", lambda at, **how: mount if "mountinfo" in str(at) else read_text(at, **how)
        )
    assert clear(cache) == 1 and reason in capsys.readouterr().err and files_of(folder) == files_of(served)
