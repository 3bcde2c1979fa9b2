"""Lists a folder's labelled photos under the names that `pack` gives them."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ..errors import UsageError
from .labels import match_labels
from .names import SPLIT_BY_NAME, is_image_name, stem_of
from .sources import find_sources


class Photo(NamedTuple):
    split: str
    class_name: str
    stem: str
    path: str

    @property
    def key(self) -> str:
        return f"{self.split}/{self.class_name}/{self.stem}"


def list_photos(folder: Path, labels: Path | None = None) -> list[Photo]:
    """The photos of an ImageFolder, or of any folder with a labels file, by split, class and stem."""
    if labels:
        paths = (Path(root, name) for root, _, names in os.walk(folder) for name in names if is_image_name(name))
        names = sorted(str(path.relative_to(folder)) for path in paths)
        split = SPLIT_BY_NAME.get(folder.name.lower(), "train")
        matches = filter(None, match_labels(labels, names, folder))
        return sorted(Photo(m.split or split, m.class_name, stem_of(m.file), f"{folder}/{m.file}") for m in matches)
    with ExitStack() as stack:
        classes, splits = find_sources(folder, None, stack, tqdm(disable=True))
        if any("original" not in split.trees for split in splits):
            raise UsageError(f"{folder} holds foregrounds and backgrounds already. Give the folder of whole photos.")
        return [
            Photo(s.name, i.class_name, i.stem, s.trees["original"].locate(i.class_name, i.files["original"]))
            for s in splits
            for i in s.images(classes)
        ]
