import json
import logging
import os
import shlex
import shutil
import subprocess
from dataclasses import replace

import pytest

from dali_foraug import PackError
from dali_foraug.benchmarks import staging
from dali_foraug.cli import main
from dali_foraug.pack import Pack, verify_pack
from dali_foraug.pack.manifest import ShardRecord, encode_manifest
from dali_foraug.pack.remote import transfers
from tests.remote.servers import files_of, start_rank, wait_until

SHARD = "train-000000.tar"


def staged(url, cache, options=None):
    pack = Pack(url, cache_dir=cache, storage_options=options)
    pack.stage(*pack.splits)
    assert verify_pack(pack.path) == []
    return pack


def rewrite_split(folder, name="train", **changes):
    manifest = Pack(folder).manifest
    splits = {name: replace(manifest.splits["train"], **changes)}
    (folder / "manifest.json").write_bytes(encode_manifest(replace(manifest, splits=splits)))


def test_only_the_split_that_is_opened_comes(remote, served, cache):
    pack = Pack(remote[0], cache_dir=cache, storage_options=remote[1])
    assert list(files_of(pack.path)) == ["manifest.json"] and pack.fingerprint == Pack(served).fingerprint
    assert pack.split("val").read(0, "original") == Pack(served).split("val").read(0, "original")
    assert files_of(pack.path) == {name: data for name, data in files_of(served).items() if "train" not in name}


def test_a_warm_start_asks_only_for_the_manifest(web, url, cache):
    staged(url, cache)
    web.requests.clear()
    staged(f"HTTP{url[4:]}/", cache)
    assert web.requests == ["manifest.json"]


def test_a_mounted_disk_is_staged_to_the_default_folder(served):
    pack = staged(f"file://{served}", None)
    assert str(pack.path.parent) == os.environ["FORAUG_CACHE_DIR"] and files_of(pack.path) == files_of(served)


def test_a_replaced_pack_is_not_mixed_with_the_old_one(remote, served, drawn_pack, seekable_pack, cache):
    old = staged(remote[0], cache, remote[1])
    shutil.copytree(drawn_pack, served, dirs_exist_ok=True)
    new = staged(remote[0], cache, remote[1])
    assert files_of(old.path) == files_of(seekable_pack) and files_of(new.path) == files_of(drawn_pack)


def test_a_pack_replaced_after_it_was_opened_is_refused(url, served, drawn_pack, cache):
    old = Pack(url, cache_dir=cache)
    shutil.copytree(drawn_pack, served, dirs_exist_ok=True)
    with pytest.raises(PackError, match="If the pack was being replaced"):
        old.split("train")
    assert SHARD not in files_of(old.path)


def test_storage_that_is_down_is_an_error_and_the_staged_folder_works(web, url, served, cache, monkeypatch):
    folder = staged(url, cache).path
    web.stop()
    monkeypatch.setattr(transfers, "RETRY_SECONDS", 0)
    with pytest.raises(PackError, match=r"Check the address.*offline, give the folder"):
        Pack(url, cache_dir=cache)
    assert Pack(folder).split("val").read(0, "original") == Pack(served).split("val").read(0, "original")


def test_storage_that_falters_still_gives_its_new_pack(web, url, served, drawn_pack, cache):
    staged(url, cache)
    shutil.copytree(drawn_pack, served, dirs_exist_ok=True)
    web.faults["manifest.json"] = [503, "cut"]
    assert Pack(url, cache_dir=cache).fingerprint == Pack(drawn_pack).fingerprint


def test_a_broken_download_from_s3_goes_on_where_it_broke(web, served, cache, caplog):
    staging.grow_pack(Pack(served), large := served.with_name("large.pack"), 4e6, 4 << 20)
    web.faults["train-000001.tar"] = ["cut", "cut"]
    assert files_of(staged("s3://bucket/large.pack", cache, web.s3_options).path) == files_of(large)
    assert web.counts()["train-000001.tar"] == 3 and "Retrying" not in caplog.text


@pytest.mark.parametrize("fault", ["flip", "cut", "endless", 503, 429])
def test_passing_faults_are_retried(web, url, served, cache, fault):
    for name in (SHARD, "val-index.npy", *["manifest.json"] * (fault != "endless")):
        web.faults[name] = [fault]
    assert files_of(staged(url, cache).path) == files_of(served)
    assert web.counts()[SHARD] == web.counts()["val-index.npy"] == 2


@pytest.mark.parametrize(("fault", "message"), [("flip", "upload it again"), (503, "finished files are kept")])
def test_a_file_that_never_comes_right_does_not_count(web, url, cache, monkeypatch, fault, message):
    monkeypatch.setattr(transfers, "RETRY_SECONDS", 0)
    web.faults[SHARD] = [fault] * 3
    with pytest.raises(PackError, match=f"{SHARD}.*{message}"):
        staged(url, cache)
    assert not list(cache.glob(f"*/{SHARD}"))
    staged(url, cache)


def test_transfers_run_at_once(web, url, cache):
    web.faults[SHARD], web.faults["val-000000.tar"] = ["hold"], ["hold"]
    with start_rank(url, cache) as rank:
        wait_until(lambda: len(web.counts()) == 6)
        web.release.set()
        assert rank.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize("s3", [("--bwlimit", "20M")], indirect=True)
def test_four_ranks_fetch_each_byte_once_from_s3(s3, served, cache):
    size = staging.grow_pack(Pack(served), large := served.with_name("large.pack"), 70e6, 52 << 20)
    ranks = [start_rank("s3://bucket/large.pack", cache, s3.options) for _ in range(4)]
    (folder,) = {rank.communicate()[0].decode().strip() for rank in ranks}
    assert [rank.returncode for rank in ranks] == [0] * 4 and verify_pack(folder) == []
    assert s3.bytes_sent() == size + 3 * (large / "manifest.json").stat().st_size


@pytest.mark.slow
def test_four_ranks_share_the_work(web, url, served, cache):
    staging.grow_pack(Pack(served), large := served.with_name("large.pack"), 27 << 20, 1 << 20)
    shards = [path.name for path in large.glob("*.tar")]
    web.faults.update({name: ["hold"] for name in shards})
    ranks = [start_rank(url.replace("a.pack", "large.pack"), cache) for _ in range(4)]
    wait_until(lambda: web.counts().keys() >= set(shards))
    assert len(shards) > 3 * transfers.TRANSFERS  # so all four have some under way
    web.release.set()
    (folder,) = {rank.communicate()[0].decode().strip() for rank in ranks}
    assert verify_pack(folder) == [] and set(web.counts().values()) == {1}


def test_a_waiting_rank_takes_over_from_one_that_is_killed(web, url, cache):
    web.faults[SHARD] = ["hold"]
    with start_rank(url, cache) as killed:
        wait_until(lambda: len(list(cache.glob("*/[tv]*-*.*"))) == 5 and SHARD in web.requests)
        survivor = start_rank(url, cache)
        wait_until(lambda: web.requests.count("manifest.json") == 2)
        killed.kill()
    assert verify_pack(survivor.communicate()[0].decode().strip()) == []
    assert [name for name, count in web.counts().items() if count > 1] == [SHARD]
    assert {path.suffix for path in cache.glob("*/downloading/*")} == {".lock"}


@pytest.mark.slow
@pytest.mark.parametrize("s3", [("--bwlimit", "4M")], indirect=True)
@pytest.mark.parametrize("victim", ["rank", "server"])
def test_a_download_from_s3_that_is_cut_off_ends_whole(s3, served, cache, victim):
    staging.grow_pack(Pack(served), served.with_name("large.pack"), 12e6, 12 << 20)
    with start_rank("s3://bucket/large.pack", cache, s3.options) as rank:
        wait_until(lambda: any(path.stat().st_size for path in cache.glob("*/downloading/train-000001.tar.*")))
        if victim == "rank":
            rank.kill()
        else:
            s3.stop()
        assert not list(cache.glob("*/train-000001.tar"))
        if victim == "server":
            s3.start()
            assert rank.wait() == 0
    staged("s3://bucket/large.pack", cache, s3.options)


def test_a_disk_that_fills_up(remote, cache):
    rank = start_rank(remote[0], cache, remote[1], before=["prlimit", "--fsize=10000"], stderr=subprocess.PIPE)
    message = rank.communicate()[1].decode()
    assert rank.returncode == 1 and "File too large" in message and "another cache_dir" in message
    staged(remote[0], cache, remote[1])


def test_too_little_room_is_refused_before_the_download(web, url, served, cache):
    rewrite_split(served, shards=[ShardRecord(5 * 10**15, "0" * 64)])
    with pytest.raises(PackError, match=r"needs 5.00PB more in .*, whose disk has [\d.]+[MGT]B free"):
        staged(url, cache)
    assert not web.counts()


@pytest.mark.parametrize("name", ["../../outside", "/outside", "train/..", "train\n"])
def test_a_manifest_names_nothing_outside_the_cache(url, served, cache, name):
    rewrite_split(served, name)
    with pytest.raises(PackError, match=f"{url}/manifest.json is damaged"):
        staged(url, cache)
    assert os.listdir(cache.parent) == ["served"]


def test_a_manifests_checksum_is_no_path(url, served, cache):
    manifest = json.loads((served / "manifest.json").read_text())
    (served / "manifest.json").write_text(json.dumps(manifest | {"checksum": "../outside"}))
    with pytest.raises(PackError, match="checksum does not match"):
        staged(url, cache)
    assert os.listdir(cache.parent) == ["served"]


def test_a_job_that_downloads_names_the_command_that_spares_it(web, url, cache, caplog):
    Pack(url, cache_dir=cache).split("val")
    (warning,) = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert "timeout" in warning
    caplog.clear()
    assert main(shlex.split(warning.partition("dali-foraug ")[2])) == 0
    web.requests.clear()
    staged(url, cache)
    assert not web.counts() and not caplog.text


@pytest.mark.slow
def test_the_benchmark_reports(s3, seekable_pack, capsys):
    staging.main([str(seekable_pack), "--gigabytes", "0.01", "--shard-megabytes", "4", "--turns", "1", "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert figures["stage"]["MB"] == figures["rclone copy"]["MB"] >= 10
    assert len(figures) == 6 and all(value > 0 for row in figures.values() for value in row.values())
