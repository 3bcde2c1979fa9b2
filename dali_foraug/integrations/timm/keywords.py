"""Reads a call by the installed timm's own signature, so that no keyword of any release is ignored."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ...errors import UsageError


def bind(
    function: Callable[..., Any], honoured: Collection[str], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """Every argument by name, and the names that were passed. One that is not `honoured` must have its default."""
    signature = inspect.signature(function)
    passed = signature.bind(*args, **kwargs).arguments
    passed |= passed.pop("kwargs", {})  # timm hands these to its readers, unless they are None
    defaults = {name: each.default for name, each in signature.parameters.items() if name != "kwargs"}
    defaults["name"] = ""  # create_dataset's name for a plain folder
    for name, value in passed.items():
        if name not in honoured and value is not None and value != defaults.get(name):
            raise unsupported(name, value, f"Leave it at its default, {defaults.get(name)!r}.")
    return defaults | passed, set(passed)


def unsupported(keyword: str, value: Any, remedy: str) -> UsageError:
    return UsageError(f"ForAug's loader cannot honour timm's {keyword}={value!r}. {remedy}")
