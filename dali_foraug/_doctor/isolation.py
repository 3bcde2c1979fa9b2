"""Calls a function in a subprocess, so that the caller survives a crash or hang."""

import pickle
import resource
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from .._support.processes import start_python
from ..errors import ForAugError

T = TypeVar("T")

_SECONDS_TO_DIE = 5  # a process that is stuck in the driver outlives SIGKILL


def cause_of(error: Exception) -> str:
    return " ".join((str(error) if isinstance(error, ForAugError) else f"{type(error).__name__}: {error}").split())


def call_in_subprocess(function: Callable[[], T], *, seconds: float, variables: Mapping[str, str]) -> T | str:
    """Returns `function`'s result, or a phrase that says why it failed. `variables` are added to the environment."""
    with TemporaryDirectory(prefix="dali-foraug-") as folder:
        Path(folder, "function").write_bytes(pickle.dumps(function))
        # The child prints to standard error, since standard output is reserved for the report.
        child = start_python(_answer, folder, variables=variables, stdout=2)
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
