import os
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from dali_foraug._support.instruction_set import instruction_set
from tests.backends.running import CPU_BACKENDS, arm_process, run, sanitized_process

ARM_ROOT = os.environ.get("FORAUG_ARM_ROOT")


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    with closing(sanitized_process(tmp_path_factory.mktemp("sanitized"))) as process:
        yield process


@pytest.fixture(scope="session")
def aarch64():
    if not ARM_ROOT:
        pytest.skip("bash .ci/arm runs this")
    with closing(arm_process(Path(ARM_ROOT))) as process:
        yield process


def skip_if_lacking(name):
    if CPU_BACKENDS.get(name, 0) > instruction_set():
        pytest.skip(f"this processor has no {CPU_BACKENDS[name]!s}")


@pytest.fixture(scope="session", params=CPU_BACKENDS)
def shipped(request):
    """Runs a Case in the library as users get it."""
    skip_if_lacking(request.param)
    return partial(run, request.param)


@pytest.fixture(
    scope="session",
    params=[*CPU_BACKENDS, "cuda-on-host", pytest.param("gpu", marks=pytest.mark.gpu), *["aarch64"] * bool(ARM_ROOT)],
)
def backend(request):
    """Runs a Case. All but the last two run under AddressSanitizer."""
    if request.param == "gpu":
        return partial(run, "gpu")
    if request.param == "aarch64":
        return partial(request.getfixturevalue("aarch64").call, run, "portable")
    skip_if_lacking(request.param)
    return partial(request.getfixturevalue("sanitized").call, run, request.param)
