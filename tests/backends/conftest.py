import os
from functools import partial

import pytest

from tests.backends.running import Sanitized, run


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    process = Sanitized(tmp_path_factory.mktemp("sanitized"), os.environ)
    yield process
    process.close()


@pytest.fixture(
    scope="session", params=["simd", "portable", "cuda-on-host", pytest.param("gpu", marks=pytest.mark.gpu)]
)
def backend(request):
    """Runs a Case. All but the real GPU run under AddressSanitizer."""
    if request.param == "gpu":
        return partial(run, "gpu")
    return partial(request.getfixturevalue("sanitized").call, run, request.param)
