from tests.fn.conftest import pack

__all__ = ["pack"]
