import os
import shutil

import pytest

from dali_foraug.benchmarks.support.s3_server import S3Server, can_serve_s3, isolated_environment
from dali_foraug.pack.remote.s3 import _session
from tests.remote.servers import WebServer


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Also keeps every client away from the machine's own credentials and cache."""
    pytest.importorskip("s3fs")
    isolated = isolated_environment() | {"FORAUG_CACHE_DIR": str(tmp_path / "default-cache")}
    for name in os.environ.keys() - isolated.keys():
        monkeypatch.delenv(name)
    for name, value in isolated.items() - os.environ.items():
        monkeypatch.setenv(name, value)
    _session.cache_clear()
    return tmp_path / "cache"


@pytest.fixture
def served(seekable_pack, tmp_path):
    """The folder behind `web`'s /bucket/a.pack and behind s3://bucket/a.pack."""
    return shutil.copytree(seekable_pack, tmp_path / "served" / "bucket" / "a.pack")


@pytest.fixture
def web(served):
    server = WebServer(served.parents[1])
    yield server
    server.stop()


@pytest.fixture
def url(web):
    return f"{web.url}/bucket/a.pack"


@pytest.fixture
def s3(served, request):
    if not can_serve_s3():
        pytest.skip("rclone 1.65 or later is not installed")
    with S3Server(served.parents[1], *getattr(request, "param", ())) as server:
        yield server


@pytest.fixture(params=["s3", "s3fs", "web"])
def remote(request):
    """A URL and its options, for each kind of client."""
    if request.param == "web":
        return request.getfixturevalue("url"), None
    only_for_s3fs = {"version_aware": False} if request.param == "s3fs" else {}
    return "s3://bucket/a.pack", request.getfixturevalue("s3").options | only_for_s3fs
