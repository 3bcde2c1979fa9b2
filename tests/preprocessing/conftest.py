import os
import sys

import pytest

from dali_foraug.errors import SetupError
from tests.preprocessing import tiny_models


@pytest.fixture(autouse=True)
def outside_any_launcher(monkeypatch):
    for name in list(os.environ):
        if name.startswith("SLURM_") or name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
            monkeypatch.delenv(name)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def wordnet():
    from dali_foraug._wordnet.database import open_wordnet

    try:
        return open_wordnet()
    except SetupError as error:
        pytest.skip(str(error))


@pytest.fixture
def no_wordnet(monkeypatch, tmp_path):
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setattr("dali_foraug._wordnet.database._SYSTEM_FOLDER", tmp_path / "absent")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny("sam")` is the path of what `tiny_models.save_sam` saves."""
    root = tmp_path_factory.mktemp("models")
    return lambda name: root / name if (root / name).exists() else getattr(tiny_models, f"save_{name}")(root / name)


@pytest.fixture
def sdxl(tiny, tmp_path, monkeypatch):
    """diffusers copies the pipeline's file to its cache, and adds that to the path."""
    pytest.importorskip("diffusers")
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.setattr("sys.path", list(sys.path))
    return tiny("sdxl")
