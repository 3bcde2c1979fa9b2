"""Runs a piece of a test in a process whose memory and CPU time are capped, so that a missing limit fails cleanly."""

import os
import subprocess
import sys

_PROGRAM = """
import resource, sys
{setup}
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (round(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 20,) * 2)
from pathlib import Path
from dali_foraug.errors import ForAugError
from dali_foraug._packing import BadImage
for path in map(Path, sys.argv[1:]):
    try:
        print(ascii({expression}))
    except (ForAugError, BadImage) as error:
        print(ascii(str(error)))
"""


def assert_outcomes(setup, expression, expected):
    """`expected` has, for each `path`, a phrase of the expression's value or of our own error. Any other end fails."""
    program = _PROGRAM.format(setup=setup, expression=expression)
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}  # a thread's own arena takes 64 MB of addresses
    run = subprocess.run(
        [sys.executable, "-c", program, *expected], capture_output=True, text=True, env=environment, timeout=120
    )
    assert run.returncode == 0, run.stdout + run.stderr
    for (path, phrase), outcome in zip(expected.items(), run.stdout.splitlines(), strict=True):
        assert phrase in outcome, (path, outcome)
