import pytest

from tests.fn.drawn import draw_pack


@pytest.fixture(scope="session")
def pack(tmp_path_factory):
    return draw_pack(tmp_path_factory.mktemp("drawn"))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu_dali)])
def device(request):
    return request.param
