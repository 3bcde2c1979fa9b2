"""Starts a fresh interpreter, which neither inherits this one's threads nor imports the user's script again."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any


def start_python(
    function: Callable[..., None], *arguments: str | float, variables: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Calls a top-level function in a child process. `variables` add to its environment; `options` go to Popen."""
    # The child gets exactly our sys.path. Python would put the current folder first, which may shadow our modules.
    call = f"import {function.__module__} as module; module.{function.__name__}(*{arguments!a})"
    command = [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]; {call}", *map(str, sys.path)]
    return subprocess.Popen(command, env={**os.environ, **variables}, **options)
