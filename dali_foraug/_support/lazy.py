"""Lets a package import its slow parts on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_getattr(package: str, **modules: str) -> Callable[[str], Any]:
    """Returns a package's `__getattr__`. Each keyword maps a submodule, or a name defined in one, to its module."""

    def __getattr__(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(modules[name], package)
        return module if modules[name] == f".{name}" else getattr(module, name)

    return __getattr__
