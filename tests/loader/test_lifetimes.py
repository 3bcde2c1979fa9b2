"""Loaders that are closed, dropped, interrupted, forked or left to the interpreter's exit."""

import gc
import pickle
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from dali_foraug import ForAugLoader, Recipe
from dali_foraug.errors import UsageError
from tests.collecting import collect_garbage

OWN = Recipe(original_prob=0, background="own", order="crop-paste", image_size=16)


def test_a_closed_loader_says_so(small):
    loader = small()
    loader.close()
    with pytest.raises(UsageError, match="closed"):
        next(iter(loader))


@pytest.mark.parametrize("delay", [0, 0.002, 0.05])
def test_closing_from_another_thread_ends_a_loop(small, seekable_pack, decoder, delay):
    loader = small(seekable_pack, decoder=decoder)
    threading.Timer(delay, loader.close).start()
    with pytest.raises(UsageError, match="closed"):
        while True:
            list(loader)


def test_a_signal_handler_may_save_and_close(small, seekable_pack, decoder):
    loader, saved, served = small(seekable_pack, decoder=decoder), [], 0
    previous = signal.signal(signal.SIGUSR1, lambda *_: (saved.append(loader.state_dict()), loader.close()))
    threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    try:
        with pytest.raises(UsageError, match="closed"):
            while True:
                for _ in loader:
                    served += 1
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert 3 * saved[0]["epoch"] + saved[0]["position"] // 4 in (served - 1, served)


def test_dropped_loaders_leave_no_threads_or_files(seekable_pack, decoder):
    def use_and_drop(count):
        for i in range(count):
            loader = ForAugLoader(seekable_pack, batch_size=2, epochs=1, device="cpu", decoder=decoder)
            batches = iter(loader)
            next(batches)
            if i % 2:
                loader._cycle = batches
            del loader, batches
        collect_garbage()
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
        files_after, _ = use_and_drop(20)
    finally:
        gc.set_threshold(*thresholds)
    assert files_after <= files
    deadline = time.monotonic() + 30  # a joined thread, and the kernels' threads that end with it, take a moment
    while psutil.Process().num_threads() > threads and time.monotonic() < deadline:
        time.sleep(0.01)
    assert psutil.Process().num_threads() <= threads


def script(pack, body, prefetch=50, decoder="dali"):
    arguments = f"{str(pack)!r}, batch_size=3, epochs=9, prefetch={prefetch}, decoder={decoder!r}"
    head = f"import dali_foraug\nloader = dali_foraug.ForAugLoader({arguments})\n"
    return [sys.executable, "-c", head + body]


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "status"), [("", 0), ("del loader, batches", 0), ("raise SystemExit(3)", 3)])
def test_the_interpreter_exits_in_mid_epoch(demo_pack, decoder, ending, status):
    command = script(demo_pack, f"batches = iter(loader)\nnext(batches)\n{ending}", decoder=decoder)
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert ended.returncode == status
    assert not ended.stderr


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
    assert 'pip install -e ".[cuda13]"' in last_line


@pytest.mark.slow
def test_forked_children_exit_and_a_thread_outlives_the_main_one(demo_pack, decoder):
    body = f"""
import os, sys, threading
from nvidia import dali
with (pipeline := dali.Pipeline(2, 1, None)):
    pipeline.set_outputs(*dali_foraug.fn.reader({str(demo_pack)!r}, epochs=9, decoder={decoder!r}))
for _ in range(4):
    list(loader), pipeline.run()
    if not os.fork():
        sys.exit(7)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)

def train():
    threading.main_thread().join()
    print(sum(len(list(loader)) for _ in range(20)), len([pipeline.run() for _ in range(20)]))

threading.Thread(target=train).start()
"""
    ended = subprocess.run(script(demo_pack, body, 8, decoder), capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout.split()) == (0, ["7"] * 4 + ["40", "20"]), ended.stderr


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="a fork is safe there")
def test_dali_threads_keep_their_python_state_so_that_a_fork_is_safe(demo_pack):
    from nvidia import dali

    from dali_foraug import fn

    of_this_thread, calls = threading.local(), []

    def count(images):
        of_this_thread.calls = getattr(of_this_thread, "calls", 0) + 1
        calls.append(of_this_thread.calls)
        return images

    with (pipeline := dali.Pipeline(2, 1, None)):
        images, _ = fn.reader(demo_pack, epochs=9)
        pipeline.set_outputs(dali.fn.python_function(images, function=count, batch_processing=True))
    for _ in range(6):
        pipeline.run()
    assert calls[:6] == [1, 2, 3, 4, 5, 6]
