"""Calls a function in a process of its own, whose crash or hang the caller survives."""

import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from ..errors import ForAugError

T = TypeVar("T")

_SECONDS_TO_DIE = 5  # a process that is stuck in the driver outlives SIGKILL


def cause_of(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, ForAugError) else f"{type(error).__name__}: {error}").split())


def call_apart(function: Callable[[], T], *, seconds: float, variables: Mapping[str, str]) -> T | str:
    """What `function` returns, or a phrase that says why it did not. `variables` join the process's environment."""
    with TemporaryDirectory(prefix="dali-foraug-") as folder:
        Path(folder, "function").write_bytes(pickle.dumps(function))
        # With our own path, since Python would put the current folder first, and that may be an unbuilt checkout.
        path = [str(entry) for entry in sys.path]
        program = f"import sys; sys.path[:] = {path!a}; from {__name__} import _answer; _answer(sys.argv[1])"
        # Its output goes to standard error, since standard output is for the report.
        child = subprocess.Popen([sys.executable, "-c", program, folder], env={**os.environ, **variables}, stdout=2)
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"it did not end within {seconds:g} s, which --timeout can raise"
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_SECONDS_TO_DIE)
        if status < 0:
            return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
        if status or not Path(folder, "outcome").exists():
            return f"it exited with status {status}"
        return pickle.loads(Path(folder, "outcome").read_bytes())


def _answer(folder: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is expected here, and its dump would take gigabytes
    try:
        outcome = pickle.loads(Path(folder, "function").read_bytes())()
    except Exception as error:  # a broken installation may raise anything, and that is the finding
        outcome = cause_of(error)
    Path(folder, "outcome").write_bytes(pickle.dumps(outcome))
