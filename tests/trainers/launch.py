"""Starts real ranks, which talk over the loopback interface only."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

ROOT = Path(__file__).parents[2]
ON_LOOPBACK_AND_CPU = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}


def python(*arguments):
    return [sys.executable, *map(str, arguments)]


def torchrun(*arguments, nodes=1, ranks_per_node=2):
    """One command for each node."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    sizes = [f"--nnodes={nodes}", f"--nproc-per-node={ranks_per_node}"]
    return [python(*launcher, *sizes, f"--node-rank={node}", *arguments) for node in range(nodes)]


def run_together(commands, *, succeeds=True, on_gpu=False):
    """Returns what they printed."""
    environment = {**os.environ, **ON_LOOPBACK_AND_CPU}
    if on_gpu:
        environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    with ExitStack() as stack:
        log = stack.enter_context(TemporaryFile("a+"))
        processes = []
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log))
            stack.callback(process.terminate)  # torchrun passes this on to its ranks
            processes.append(process)
        codes = [process.wait(timeout=300) for process in processes]
        log.seek(0)
        printed = log.read()
    assert any(codes) != succeeds, printed
    return printed
