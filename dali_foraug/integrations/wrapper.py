"""The base class of the wrappers that the adapters give a trainer in place of a loader."""

from typing import TYPE_CHECKING, Any

from ..loader import ForAugLoader

if TYPE_CHECKING:
    from typing_extensions import Self


class LoaderWrapper:
    """Subclasses define iteration. Attributes, assignments and `with` go to the loader, which copies share."""

    loader: ForAugLoader

    def __init__(self, loader: ForAugLoader, **own: Any) -> None:
        vars(self).update(own, loader=loader)

    def __getattr__(self, name: str) -> Any:
        # `copy` looks up attributes before `loader` is set, where `self.loader` would recurse forever.
        return getattr(object.__getattribute__(self, "loader"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.loader, name, value)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.loader.close()
