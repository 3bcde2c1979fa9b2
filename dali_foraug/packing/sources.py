"""Works out what a source folder holds: its splits, its classes and the files of each image."""

import logging
import re
from collections.abc import Container, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ..errors import UsageError
from ..pack.manifest import is_pack
from .trees import FolderTree, Tree, ZipTree, flat_folder_error, is_image_name, list_folder

log = logging.getLogger("dali_foraug")

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_KINDS = {"foregrounds": "foreground", "backgrounds": "background"}
_ZIP_NAME = re.compile(rf"({'|'.join(_KINDS)})(?:[_-]({'|'.join(_SPLITS)}))?\.zip")


class SourceImage(NamedTuple):
    label: int
    class_name: str
    stem: str
    files: dict[str, str]  # by part

    @property
    def key(self) -> str:
        return f"{self.class_name}/{self.stem}"


@dataclass
class SourceSplit:
    name: str
    trees: dict[str, Tree] = field(default_factory=dict)  # by part
    ratios_path: Path | None = None
    size: int = 0

    def images(self, classes: list[str]) -> Iterator[SourceImage]:
        for label, class_name in enumerate(classes):
            by_part = {part: tree.files(class_name) for part, tree in sorted(self.trees.items())}
            for stem in sorted(set().union(*by_part.values())):
                files = {part: names[stem] for part, names in by_part.items() if stem in names}
                yield SourceImage(label, class_name, stem, files)


def find_sources(
    source: Path, originals: Path | None, stack: ExitStack, bar: tqdm
) -> tuple[list[str], list[SourceSplit]]:
    """The classes and the splits. Every fault of the layout is raised here, before any image is read."""
    for folder in filter(None, (source, originals)):
        _check_folder(folder)
    splits = _find_fornet(source, stack)
    if not splits:
        if originals:
            raise UsageError(
                f"{source} has no foregrounds or backgrounds to go with the originals. Give ForNet's folder as the "
                "source, or pack an ImageFolder without --originals."
            )
        splits = {name: SourceSplit(name, {"original": tree}) for name, tree in _find_image_folders(source).items()}
    elif originals:
        _add_originals(splits, source, originals)
    ordered = [splits[name] for name in ("train", "val", "test") if name in splits]
    for tree in (tree for split in ordered for tree in split.trees.values()):
        if tree.loose_images and not tree.classes:
            raise flat_folder_error(tree.path)
        if tree.loose_images:
            log.warning("passing over %d images in %s that are in no class folder", tree.loose_images, tree.path)
    classes = sorted({name for split in ordered for tree in split.trees.values() for name in tree.classes})
    for split in ordered:
        _survey(split, classes, bar)
    if not any(split.size for split in ordered):
        raise UsageError(
            f"found no images in {source}. It should hold CLASS/IMAGE, train/CLASS/IMAGE, foregrounds_train.zip or "
            "train/foregrounds/CLASS/IMAGE, in JPEG, PNG, WebP, BMP, TIFF or PPM."
        )
    _warn_of_extra_classes(ordered, classes)
    return classes, ordered


def _check_folder(folder: Path) -> None:
    if not folder.exists():
        raise UsageError(f"{folder} does not exist. Check the path.")
    if not folder.is_dir():
        fornet_zip = _ZIP_NAME.fullmatch(folder.name.lower())
        remedy = f"Give the folder that holds the zips, {folder.parent}." if fornet_zip else "Extract it first."
        raise UsageError(f"{folder} is a file and not a folder. {remedy}")
    if is_pack(folder):
        raise UsageError(f"{folder} is a pack already, and a folder of images is needed here.")
    if folder.name.lower() in _KINDS and _KINDS.keys() <= {name.lower() for name in list_folder(folder.parent)[0]}:
        raise UsageError(
            f"{folder} is one half of ForNet's pairs, and would pass for whole photos. Give {folder.parent} for the "
            "pairs, or an ImageFolder for the photos."
        )


def _own_split(folder: Path) -> str:
    """The split of a folder that has no split folders."""
    return _SPLITS.get(folder.name.lower(), "train")


def _split_folders(root: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in list_folder(root)[0]:
        if split := _SPLITS.get(name.lower()):
            if split in found:
                raise UsageError(f"{found[split]} and {root / name} are both the {split} split. Move one away.")
            found[split] = root / name
    return found


def _find_fornet(root: Path, stack: ExitStack) -> dict[str, SourceSplit]:
    places: dict[tuple[str, str], Path] = {}
    folders_by_split = [*_split_folders(root).items(), (_own_split(root), root)]
    # Folders first, so that a zip which was extracted and kept is passed over.
    for split, folder in folders_by_split:
        names = list_folder(folder)[0]
        has_others = any(name.lower() not in _KINDS for name in names)
        for name in names:
            # Beside other folders and with none of its own, "backgrounds" is just a class.
            if name.lower() in _KINDS and (not has_others or list_folder(folder / name)[0]):
                places.setdefault((split, name.lower()), folder / name)
    for split, folder in folders_by_split:
        for name in list_folder(folder)[1]:
            if match := _ZIP_NAME.fullmatch(name.lower()):
                used = places.setdefault((_SPLITS.get(match[2], split), match[1]), folder / name)
                if used != folder / name:
                    log.warning("passing over %s in favour of %s", folder / name, used)
    splits: dict[str, SourceSplit] = {}
    for (split, kind), path in places.items():
        tree = FolderTree(path) if path.is_dir() else stack.enter_context(closing(ZipTree(path, kind)))
        if split not in splits:
            splits[split] = SourceSplit(split, ratios_path=_find_ratios(root, split))
        splits[split].trees[_KINDS[kind]] = tree
    return splits


def _find_ratios(root: Path, split: str) -> Path | None:
    names = {f"fg_bg_ratios_{alias}.json" for alias, name in _SPLITS.items() if name == split}
    folders = [root, root.parent] if root.name.lower() in _SPLITS else [root]
    return next((path for folder in folders for path in sorted(folder.iterdir()) if path.name.lower() in names), None)


def _find_image_folders(root: Path, needed: Container[str] = ("train", "val")) -> dict[str, Tree]:
    """A split that is flat is an error if it is needed, and is otherwise passed over."""
    whole = FolderTree(root)
    folders = _split_folders(root)
    trees: dict[str, Tree] = {split: FolderTree(folder) for split, folder in folders.items()}
    others = [name for name in whole.classes if name.lower() not in _SPLITS]
    # "train" may be a class beside "bus" and "car". Then it holds images, where a split holds folders.
    if not trees or (others and not any(len(tree.classes) > tree.loose_images for tree in trees.values())):
        _refuse_wrapper(root, others)
        return {_own_split(root): whole}
    if others:
        log.warning("passing over folders in %s that are not train, val or test: %s", root, first_few(others))
    for split, tree in list(trees.items()):
        # Tiny ImageNet's val/images is as flat as ImageNet's val.
        in_one_heap = tree.classes == ["images"] and "images" not in trees.get("train", tree).classes
        if in_one_heap or (tree.loose_images and not tree.classes):
            if split in needed or len(trees) == 1:
                raise flat_folder_error(tree.path)
            log.warning("passing over %s, whose images have no labels", trees.pop(split).path)
    return trees


def _refuse_wrapper(root: Path, names: list[str]) -> None:
    """One level too high, a data set would pass for a class with many subfolders."""
    for name in names[:20]:
        folders, files = list_folder(root / name)
        inner = {inner.lower() for inner in folders}
        looks_whole = inner & {"train", *_KINDS} or any(_ZIP_NAME.fullmatch(file.lower()) for file in files)
        if (looks_whole or (len(names) == 1 and len(folders) > 1)) and not any(map(is_image_name, files)):
            raise UsageError(
                f"{root / name} looks like a data set and not a class. Give that folder in place of {root}."
            )


def _add_originals(splits: dict[str, SourceSplit], source: Path, originals: Path) -> None:
    with ExitStack() as stack:
        if _find_fornet(originals, stack):
            raise UsageError(f"{originals} holds ForNet's files. --originals takes the ImageFolder of uncut photos.")
    trees = _find_image_folders(originals, needed=splits)
    if len(splits) == 1 and [tree.path for tree in trees.values()] == [originals]:
        trees = dict(zip(splits, trees.values(), strict=True))
    if not trees.keys() & splits.keys():
        raise UsageError(
            f"the originals in {originals} match no pair: they have {', '.join(trees)}, and {source} has "
            f"{', '.join(splits)}. Give the ImageFolder that the pairs were cut from."
        )
    for name, tree in trees.items():
        # Validation needs no pairs. But whoever has only val's pairs does not expect all of train in the pack.
        if name in splits or (name != "train" and source.name.lower() not in _SPLITS):
            splits.setdefault(name, SourceSplit(name)).trees["original"] = tree
    for name in splits.keys() - trees.keys():
        log.warning("%s has no %s split, so that split gets no originals", originals, name)


def _survey(split: SourceSplit, classes: list[str], bar: tqdm) -> None:
    """Counts the images, and checks that the parts belong together."""
    examples: dict[str, str] = {}
    pairs = whole_pairs = matched = 0
    for image in split.images(classes):
        split.size += 1
        bar.update()
        for part in image.files.keys() - examples.keys():
            examples[part] = image.key
        has_original = "original" in image.files
        halves = len(image.files) - has_original
        pairs += halves > 0
        whole_pairs += halves == 2
        matched += halves > 0 and has_original
    if "original" in split.trees and pairs and not matched:
        pair = examples.get("foreground") or examples["background"]
        raise UsageError(
            f"the originals in {split.trees['original'].path} match no pair: pairs are named like {pair}, originals "
            f"like {examples.get('original', '(no images found)')}. Give the ImageFolder that the pairs were cut from."
        )
    if "original" in split.trees and matched < pairs:
        log.warning("%s: %d of %d pairs have no original", split.name, pairs - matched, pairs)
    if matched and split.size > 2 * pairs:
        log.warning(
            "%s: %d of %d images have no pair, and are never recombined", split.name, split.size - pairs, split.size
        )
    if whole_pairs < pairs / 2:
        log.warning("%s: %d of %d pairs lack a foreground or a background", split.name, pairs - whole_pairs, pairs)


def _warn_of_extra_classes(splits: list[SourceSplit], classes: list[str]) -> None:
    first = {name for tree in splits[0].trees.values() for name in tree.classes}
    if extra := [name for name in classes if name not in first]:
        log.warning(
            "%s lacks classes that another split has, and labels count them: %s", splits[0].name, first_few(extra)
        )


def first_few(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
