"""Errors that the user can fix. Each message names the cause and the remedy."""

import re
from importlib import import_module
from types import ModuleType


class ForAugError(Exception):
    """Base of all errors raised on purpose. The command line prints these without a traceback."""


class UsageError(ForAugError, ValueError):
    """An argument, recipe or input file that cannot be used."""


class PackError(ForAugError):
    """A pack that is missing, damaged or unreadable."""


class SetupError(ForAugError, RuntimeError):
    """A package, model or device that this installation lacks."""


class OutOfMemory(ForAugError, MemoryError):
    """Batches whose images do not fit in memory."""


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        other = " (or cuda12, to match your torch build)" if extra == "cuda13" else ""
        raise SetupError(
            f"cannot import {module} ({error}). Install the {extra} extra{other}: "
            f'run pip install -e ".[{extra}]" in the dali-foraug checkout, or add it to your install from git.'
        ) from error


def require_version(package: ModuleType, oldest: str) -> None:
    """Rejects an outdated training library when its adapter is built, not hours later at the first resume."""
    name, version = package.__name__, package.__version__
    found, wanted = ([int(part) for part in re.findall(r"\d+", each)] for each in (version, oldest))
    if found < wanted:
        raise SetupError(f'{name} {version} is too old for ForAug\'s adapter. Run pip install "{name}>={oldest}".')
