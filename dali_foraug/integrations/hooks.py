"""Refuses a trainer that is too old when its adapter is built, and not hours later at the first resume."""

from types import ModuleType

from ..errors import SetupError


def require_hooks(package: ModuleType, oldest: str, found: bool) -> None:
    """`oldest` is the oldest version that the tests run on. An older one that has the hooks is let through."""
    if not found:
        name = package.__name__
        raise SetupError(
            f"{name} {package.__version__} lacks a hook that ForAug's adapter needs. It is tested from {name} {oldest} "
            f'on: run pip install "{name}>={oldest}". If yours is newer than that, upgrade dali-foraug.'
        )
