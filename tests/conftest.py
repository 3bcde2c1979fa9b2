import logging
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

from tests import pretended_gpus

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background jobs ignore SIGINT, and the children that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    needs_dali = item.get_closest_marker("gpu_dali")
    if needs_dali or item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no NVIDIA GPU")
        if needs_dali and not find_spec("nvidia.dali"):
            pytest.skip("DALI is not installed")
        if pretended_gpus.ARE_IN_USE and (lacking := item.get_closest_marker("hardware")):
            pytest.skip(f"pretended GPUs lack {' and '.join(lacking.args)}")


@pytest.fixture(autouse=pretended_gpus.ARE_IN_USE)
def gpu_faults(tmp_path_factory):
    """A function that takes the faults that pretended GPUs have seen in this test. Any that is left fails the test."""
    if not pretended_gpus.ARE_IN_USE:
        pytest.skip("make test-gpu runs this, on pretended GPUs")
    path = tmp_path_factory.mktemp("gpu") / "faults"
    path.touch()
    with pytest.MonkeyPatch.context() as patch, path.open(encoding="utf-8") as faults:
        patch.setenv(pretended_gpus.FAULTS_VARIABLE, str(path))
        yield faults.read
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()  # or the next test would race with what this one has left unfinished
        assert not (left := set(faults.readlines())), left


@pytest.fixture
def no_warnings(caplog, recwarn):
    """Fails the test if it logs a warning, or raises one that Python shows by default."""
    yield
    assert not [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.WARNING]
    hidden = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
    assert not [each.message for each in recwarn if not issubclass(each.category, hidden)]


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `fornet-sample` and `imagenet-sample`. ImageNet's licence keeps them out of the project."""
    folder = os.environ.get("FORAUG_TEST_DATA")
    if not folder or not Path(folder, "fornet-sample").is_dir():
        pytest.skip("FORAUG_TEST_DATA names no folder of real photos")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def demo_pack():
    from dali_foraug.demo import demo_pack

    with demo_pack() as path:
        yield path


@pytest.fixture(scope="session")
def real_pack(real_data, tmp_path_factory):
    from dali_foraug.pack import write_pack

    target = tmp_path_factory.mktemp("real") / "sample.pack"
    return write_pack(real_data / "fornet-sample", target, originals=real_data / "imagenet-sample").path


@pytest.fixture(scope="session", params=["demo_pack", "real_pack"])
def photo_pack(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def drawn_pack():
    """12 tiny training images in 3 classes, with every kind of missing part, and 3 for validation."""
    return Path(__file__).parent / "data" / "format1.pack"


@pytest.fixture(scope="session")
def seekable_pack(drawn_pack):
    """The same images in format 2."""
    return drawn_pack.with_name("format2.pack")
