import shutil

import pytest

from dali_foraug.pack import write_pack
from tests.pack.pictures import draw_fornet


@pytest.fixture
def drawn(tmp_path):
    """ForNet's folder and its originals, for a test to change."""
    return draw_fornet(tmp_path)


@pytest.fixture(scope="session")
def clean_pack(tmp_path_factory):
    """What `drawn` packs into when it is left alone."""
    root = tmp_path_factory.mktemp("clean")
    fornet, originals = draw_fornet(root)
    return write_pack(fornet, root / "pack", originals=originals)


@pytest.fixture
def pack_copy(clean_pack, tmp_path):
    return shutil.copytree(clean_pack.path, tmp_path / "copy.pack")


@pytest.fixture
def root(tmp_path):
    """With a name that speaks of no split."""
    return tmp_path / "download"
