"""Damage during training, and loaders that are dropped, interrupted or left to the interpreter's exit."""

import gc
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import threading
import zlib
from dataclasses import replace

import numpy as np
import psutil
import pytest

from dali_foraug import ForAugError, ForAugLoader, PackError, Recipe
from dali_foraug.errors import UsageError
from dali_foraug.pack import Pack
from dali_foraug.pack.format import MANIFEST_NAME, index_name, seek_table_start
from dali_foraug.pack.index import index_header, write_file
from dali_foraug.pack.manifest import encode_manifest
from tests.loader.samples import samples

IN_ORDER = {"training": False, "batch_size": 2}
OWN = Recipe(original_prob=0, background="own", order="crop-paste", image_size=16)


@pytest.fixture
def copy(drawn_pack, tmp_path):
    return shutil.copytree(drawn_pack, tmp_path / "pack")


@pytest.fixture(params=["dali", "builtin"])
def decoder(request):
    return request.param


@pytest.fixture
def new_copy(seekable_pack, tmp_path):
    return shutil.copytree(seekable_pack, tmp_path / "pack")


def overwrite(pack, row, part, offset, data):
    split = Pack(pack).split("train")
    place = split.index[row][part]
    with split.shard_paths[place["shard"]].open("r+b") as shard:
        shard.seek(int(place["offset"]) + offset % int(place["size"]))
        shard.write(data)
        shard.seek(int(place["offset"]))
        return zlib.adler32(shard.read(int(place["size"])))


def rewrite_index(pack, row, part, field, value):
    """With checksums to match, as a faulty writer would leave it."""
    opened = Pack(pack)
    index = np.array(opened.split("train").index)
    index[part][field][row] = value
    written = write_file(pack / index_name("train"), [index_header(len(index), index.dtype), index.tobytes()])
    splits = {"train": replace(opened.manifest.splits["train"], index=written)}
    (pack / MANIFEST_NAME).write_bytes(encode_manifest(replace(opened.manifest, splits=splits)))


@pytest.mark.parametrize(
    ("part", "offset"), [("background", 700), ("background", -3), ("foreground", 300), ("foreground", -2)]
)
def test_a_flipped_byte_is_named_after_the_good_batches(small, new_copy, decoder, part, offset):
    overwrite(new_copy, 6, part, offset, b"\x5a")
    loader, served = small(new_copy, decoder=decoder, recipe=OWN, **IN_ORDER), []
    for _ in range(2):  # the loader outlives the error
        served.clear()
        with pytest.raises(PackError, match=rf"read the {part} of square/train1 in .*\.tar: .*checksum.*verify"):
            for batch in loader:
                served += samples([batch])
        assert [i for i, _ in served] == list(range(6))


@pytest.mark.parametrize(("harm", "cause"), [(lambda path: os.truncate(path, 9), "ends early"), (os.remove, "No such")])
def test_a_shard_lost_after_opening(small, new_copy, decoder, harm, cause):
    loader = small(new_copy, decoder=decoder, recipe=OWN, **IN_ORDER)
    for shard in new_copy.glob("*.tar"):
        harm(shard)
    with pytest.raises(PackError, match=f"disc/train0 .*{cause}"):
        list(loader)


@pytest.mark.parametrize("part", ["background", "foreground"])
def test_an_undecodable_image_is_named(small, copy, part):
    rewrite_index(copy, 6, part, "checksum", overwrite(copy, 6, part, 0, bytes(200)))
    with pytest.raises(PackError, match=f"decode the {part} of square/train1"):
        list(small(copy, recipe=OWN, **IN_ORDER))


@pytest.mark.parametrize("part", ["background", "foreground"])
def test_an_image_smaller_than_the_index_says_is_named(small, new_copy, decoder, part):
    rewrite_index(new_copy, 6, part, "width", 3000)
    with pytest.raises(PackError, match=f"{part} of square/train1"):
        list(small(new_copy, decoder=decoder, recipe=replace(OWN, crop_scale=(1, 1)), **IN_ORDER))


@pytest.mark.parametrize("part", ["background", "foreground"])
def test_an_impossible_seek_table_is_named(small, new_copy, part):
    table = seek_table_start(int(Pack(new_copy).split("train").index[6][f"{part}_jpeg_size"]))
    rewrite_index(new_copy, 6, part, "checksum", overwrite(new_copy, 6, part, table + 12, b"\xff" * 4))
    with pytest.raises(PackError, match=f"use the {part} of square/train1"):
        list(small(new_copy, decoder="builtin", recipe=OWN, **IN_ORDER))


def test_decoder_options_reach_dali(small):
    assert samples(small(decoder_options={"use_fast_idct": True})) != samples(small())
    with pytest.raises(ForAugError, match="hw_load"):
        list(small(decoder_options={"hw_load": 1}))
    with pytest.raises(UsageError, match="cannot set 'output_type'"):
        list(small(decoder_options={"output_type": 2}))


def test_shards_beyond_the_limit_of_open_files_are_read_too(small, monkeypatch):
    expected = samples(small())
    monkeypatch.setattr(resource, "getrlimit", lambda _: (0, 0))
    assert samples(small()) == expected


def test_a_closed_loader_says_so(small):
    loader = small()
    loader.close()
    with pytest.raises(UsageError, match="closed"):
        next(iter(loader))


def test_dropped_loaders_leave_no_threads_or_files(seekable_pack, decoder):
    def use_and_drop(count):
        for i in range(count):
            loader = ForAugLoader(seekable_pack, batch_size=2, recipe=OWN, device="cpu", decoder=decoder)
            batches = iter(loader)
            next(batches)
            if i % 2:
                loader.cycle = batches
            del loader, batches
        gc.collect()
        for prefix in ("foraug-producer", "foraug-read"):
            for thread in threading.enumerate():
                if thread.name.startswith(prefix) and thread not in others:
                    thread.join(60)
                    assert not thread.is_alive()
        return psutil.Process().num_fds(), psutil.Process().num_threads()

    others, thresholds = threading.enumerate(), gc.get_threshold()
    files, threads = use_and_drop(2)
    gc.set_threshold(10, 1, 1)  # so that the collector also runs inside DALI's operator
    try:
        files_after, threads_after = use_and_drop(20)
    finally:
        gc.set_threshold(*thresholds)
    assert files_after <= files
    assert threads_after <= threads + 2  # a joined thread takes a moment to leave the process


def script(pack, body, prefetch=50, decoder="dali"):
    arguments = f"{str(pack)!r}, batch_size=3, epochs=9, prefetch={prefetch}, decoder={decoder!r}"
    head = f"import dali_foraug\nloader = dali_foraug.ForAugLoader({arguments})\n"
    return [sys.executable, "-c", head + body]


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("del loader, batches", 0), ("raise SystemExit(3)", 3)])
def test_the_interpreter_exits_in_mid_epoch(demo_pack, decoder, ending, status):
    command = script(demo_pack, f"batches = iter(loader)\nnext(batches)\n{ending}", decoder=decoder)
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert ended.returncode == status
    assert set(ended.stderr.splitlines()) <= {"dali-foraug found no GPU and runs on the CPU."}


def test_a_loader_does_not_cross_processes(small, demo_pack):
    with pytest.raises(TypeError, match="Build it in each process"):
        pickle.dumps(small())
    in_child = "child = multiprocessing.get_context('fork').Process(target=list, args=[loader])\nchild.start()"
    command = script(demo_pack, f"import multiprocessing\nlist(loader)\n{in_child}\nchild.join()", prefetch=1)
    assert "started before a fork" in subprocess.run(command, capture_output=True, text=True, timeout=240).stderr


def test_ctrl_c(demo_pack):
    command = script(demo_pack, "list(loader)\nprint(flush=True)\nwhile True: list(loader)")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=240)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT


def test_missing_dali_names_the_extra(demo_pack):
    command = script(demo_pack, "")
    command[-1] = "import sys\nsys.modules['nvidia.dali'] = None\n" + command[-1]
    last_line = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "SetupError: cannot import nvidia.dali" in last_line
    assert 'decoder="builtin"' in last_line
    assert 'pip install ".[cuda13]"' in last_line
