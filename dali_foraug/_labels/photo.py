"""A labelled photo in a file of its own, under the name that `pack` gives it."""

from typing import NamedTuple


class Photo(NamedTuple):
    split: str
    class_name: str
    stem: str
    path: str

    @property
    def key(self) -> str:
        return f"{self.split}/{self.class_name}/{self.stem}"
